lazyops_plugin(data counters.cc)
