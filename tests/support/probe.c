/* Operators that exercise each part of the host, and some that misuse it. */
#include <lazyops.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static LzStatus give_text(LzCall *call, int index, const char *text) {
  LzTensor *out = call->host->output(call, index, LZ_BYTES, 0, NULL);
  return out ? call->host->set_string(call, out, 0, text, strlen(text)) : LZ_FAILED;
}

static LzStatus give_int(LzCall *call, int64_t value) {
  LzTensor *out = call->host->output(call, 0, LZ_INT64, 0, NULL);
  if (!out) return LZ_FAILED;
  *(int64_t *)out->data = value;
  return LZ_OK;
}

static LzStatus identity(LzCall *call) {
  return call->host->update(call, 0, 0) ? LZ_OK : LZ_FAILED;
}
LZ_OPERATOR(identity, "probe::Identity(x, more...) -> y", "", .run = identity);

/* Wrong if its output overlaps its input. */
static LzStatus reverse(LzCall *call) {
  if (!lz_expect(call, 0, LZ_FLOAT32)) return LZ_FAILED;
  const LzTensor *x = call->inputs[0];
  for (int output = 0; output < call->num_outputs; output++) {
    LzTensor *y = lz_output_like(call, output, x);
    if (!y) return LZ_FAILED;
    for (int64_t i = 0, n = lz_size(x); i < n; i++) {
      ((float *)y->data)[i] = ((const float *)x->data)[n - 1 - i];
    }
  }
  return LZ_OK;
}
LZ_OPERATOR(reverse, "probe::Reverse(x) -> y, again?", "", .run = reverse);

static LzStatus is_updated_in_place(LzCall *call) {
  LzTensor *y = call->host->update(call, 1, 0);
  return y ? give_int(call, y->data == call->inputs[0]->data) : LZ_FAILED;
}
LZ_OPERATOR(in_place, "probe::UpdatesInPlace(x) -> answer, y", "", .run = is_updated_in_place);

static LzStatus describe(LzCall *call) {
  const LzAttribute *sizes = call->host->attribute(call, "sizes");
  char text[256];
  snprintf(text, sizeof text, "%lld %g %d %s %lld", (long long)lz_int(call, "count"),
           lz_float(call, "rate"), (int)lz_int(call, "on"), lz_string(call, "label").data,
           sizes ? (long long)sizes->count : -1LL);
  return give_text(call, 0, text);
}
LZ_OPERATOR(describe,
            "probe::Describe(; int count, float rate=0.5, bool on=true, string label=\"a, b\", "
            "ints sizes?) -> text",
            "", .run = describe);

static int64_t live_states;

static LzStatus create_count(LzCall *call) {
  if (lz_int(call, "refuse")) return lz_fail(call, "refused in create");
  call->state = calloc(1, sizeof(int64_t));
  live_states++;
  return LZ_OK;
}
static void destroy_count(void *state) {
  free(state);
  live_states--;
}
static LzStatus count_runs(LzCall *call) { return give_int(call, ++*(int64_t *)call->state); }
LZ_OPERATOR(count, "probe::CountRuns(; bool refuse=false) -> runs", "", .run = count_runs,
            .create = create_count, .destroy = destroy_count);

static LzStatus count_states(LzCall *call) { return give_int(call, live_states); }
LZ_OPERATOR(states, "probe::LiveStates() -> count", "", .run = count_states);

static const LzResourceType kToken = {sizeof(LzResourceType), "token", destroy_count, NULL, NULL};

static LzStatus make_token(LzCall *call) {
  live_states++;
  LzTensor *token = call->host->new_resource(call, &kToken, calloc(1, sizeof(int64_t)));
  return call->host->give_output(call, 0, token);
}
LZ_OPERATOR(make_token, "probe::MakeToken() -> token", "", .run = make_token);

static LzStatus use_token(LzCall *call) {
  int64_t *uses = call->host->resource(call, call->inputs[0], &kToken);
  return uses ? give_int(call, ++*uses) : LZ_FAILED;
}
LZ_OPERATOR(use_token, "probe::UseToken(token) -> uses", "", .run = use_token);

static const LzResourceType kStaticToken = {sizeof(LzResourceType), "static token", NULL, NULL,
                                            NULL};

static LzStatus static_token(LzCall *call) {
  LzTensor *token = call->host->new_resource(call, &kStaticToken, &live_states);
  return call->host->give_output(call, 0, token);
}
LZ_OPERATOR(static_token, "probe::StaticToken() -> token", "", .run = static_token);

static LzStatus misbehave(LzCall *call) {
  const int64_t how = lz_int(call, "how"), huge[] = {1LL << 40, 1LL << 40}, negative[] = {-1};
  if (how == 0) return LZ_OK;
  if (how == 1) return LZ_FAILED;
  if (how == 2) return call->host->output(call, 7, LZ_FLOAT32, 0, NULL) ? LZ_OK : LZ_FAILED;
  if (how == 3) return call->host->output(call, 0, LZ_FLOAT32, 2, huge) ? LZ_OK : LZ_FAILED;
  if (how == 4) return call->host->output(call, 0, LZ_FLOAT32, 1, negative) ? LZ_OK : LZ_FAILED;
  return call->host->fail(call, how == 5 ? LZ_IO_ERROR : LZ_TIMED_OUT, "as asked \xff");
}
LZ_OPERATOR(misbehave, "probe::Misbehave(; int how) -> y", "", .run = misbehave);

/* Says that it has started, waits for a file, and only then reads its input. */
static LzStatus wait_for_file(LzCall *call) {
  fclose(fopen(lz_string(call, "started").data, "w"));
  while (access(lz_string(call, "until").data, F_OK) != 0) {
    if (call->host->check_interrupt(call) != LZ_OK) return LZ_FAILED;
    usleep(1000);
  }
  return identity(call);
}
LZ_OPERATOR(wait, "probe::Wait(x; string started, string until) -> y", "", .run = wait_for_file,
            .flags = LZ_MAY_BLOCK);

/* Makes its output under a lock of its own, once a second call wants that lock too. */
static LzStatus contend(LzCall *call) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static _Atomic int arrivals;
  arrivals++;
  pthread_mutex_lock(&mutex);
  fclose(fopen(lz_string(call, "started").data, "w"));
  while (arrivals < 2) usleep(1000);
  const LzStatus status = identity(call);
  pthread_mutex_unlock(&mutex);
  return status;
}
LZ_OPERATOR(contend, "probe::Contend(x; string started) -> y", "", .run = contend);

static LzStatus sleep_briefly(LzCall *call) {
  for (int i = 0; i < 100; i++) usleep(1000);
  return identity(call);
}
LZ_OPERATOR(sleep, "probe::Sleep(x) -> y", "", .run = sleep_briefly, .flags = LZ_MAY_BLOCK);

static LzStatus product(LzCall *call) {
  const LzTensor *a = call->inputs[0], *b = call->inputs[1];
  LzTensor *c = call->host->update(call, 0, 2);
  if (!c) return LZ_FAILED;
  const int flip_a = lz_int(call, "flip_a"), flip_b = lz_int(call, "flip_b");
  const LzGemm gemm = {a->dtype,    flip_a,
                       flip_b,      c->shape[0],
                       c->shape[1], a->shape[!flip_a],
                       2.0,         lz_float(call, "beta"),
                       a->data,     b->data,
                       c->data,     a->shape[1],
                       b->shape[1], c->shape[1]};
  return call->host->gemm(call, &gemm);
}
LZ_OPERATOR(product, "probe::Gemm(a, b, c; bool flip_a, bool flip_b, float beta) -> d", "",
            .run = product);

static void add_one(void *counts, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; i++) ((int64_t *)counts)[i]++;
}
static LzStatus visit(LzCall *call) {
  LzTensor *y = call->host->update(call, 0, 0);
  if (!y) return LZ_FAILED;
  call->host->parallel_for(call, lz_size(y), lz_int(call, "grain"), add_one, y->data);
  return LZ_OK;
}
LZ_OPERATOR(visit, "probe::Visit(counts; int grain) -> y", "", .run = visit);

static LzStatus append_row(LzCall *call) {
  const int64_t rows = call->inputs[0]->shape[0];
  LzTensor *y = call->host->resize_rows(call, 0, 0, rows + 1);
  if (!y) return LZ_FAILED;
  ((int64_t *)y->data)[rows] = rows;
  return LZ_OK;
}
LZ_OPERATOR(append_row, "probe::AppendRow(x) -> y", "", .run = append_row, .flags = LZ_ATOMIC);

static LzStatus draw_seed(LzCall *call) { return give_int(call, call->host->seed(call)); }
LZ_OPERATOR(seed, "probe::Seed() -> seed", "", .run = draw_seed);

LZ_OPERATOR(on_gpu, "probe::OnGpu(x) -> y", "", .run = identity, .device_type = 2);
LZ_OPERATOR(new_flag, "probe::NewFlag(x) -> y", "", .run = identity, .flags = 1 << 20);
LZ_OPERATOR(bad_rule, "probe::BadRule(x) -> y", "", .run = identity, .gradient = "x.grad = z.grad");
