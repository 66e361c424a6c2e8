install(FILES python.py python.provides DESTINATION lazyops/plugins)
