import numpy as np
import pytest

from lazyops.caffe2.python import core, data_parallel_model, model_helper, workspace
from lazyops.errors import IoError, OpTimeoutError
from support import run_python
from support.ranks import gloo, run_ranks  # noqa: F401


@pytest.mark.usefixtures("gloo")
@pytest.mark.parametrize("shards", [1, 2, 8])
def test_the_comparison_catches_an_unequal_shard(tmp_path, shards):
    def main(shard):
        workspace.RunOperatorOnce(
            core.CreateOperator("FileStoreHandlerCreate", [], ["store"], path=str(tmp_path))
        )
        model = model_helper.ModelHelper()
        model._rendezvous = {
            "kv_handler": "store",
            "shard_id": shard,
            "num_shards": shards,
            "engine": "GLOO",
            "exit_nets": None,
        }
        workspace.FeedBlob("equal", np.float32([1, 2]))
        workspace.FeedBlob("unequal", np.float32([1, 2 + (shard == 1)]))
        if shards > 1:
            with pytest.raises(AssertionError, match=r"'unequal' \(on ranks \[1\]\)"):
                data_parallel_model._RunComparison(model, "unequal")
        return data_parallel_model._RunComparison(model, "equal")

    assert run_ranks(shards, main) == [True] * shards


def test_the_errors_have_their_caffe2_names():
    program = """
        import lazyops.caffe2
        lazyops.caffe2.install()
        from caffe2.distributed.python import StoreHandlerTimeoutError
        from gloo.python import IoError
        print(StoreHandlerTimeoutError, IoError)
    """
    assert run_python(program) == f"{OpTimeoutError} {IoError}\n"
