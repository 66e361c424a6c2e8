include(optional.cmake)

lazyops_plugin(store file_store.cc operators.cc)

option(LAZYOPS_WITH_REDIS "Build the Redis store if hiredis is found" ON)
find_path(HIREDIS_INCLUDE_DIR hiredis/hiredis.h)
find_library(HIREDIS_LIBRARY hiredis)
if(LAZYOPS_WITH_REDIS AND HIREDIS_INCLUDE_DIR AND HIREDIS_LIBRARY)
  lazyops_plugin(redis_store redis_store.cc)
  lazyops_link_library(redis_store ${HIREDIS_LIBRARY} ${HIREDIS_INCLUDE_DIR})
else()
  lazyops_absent_plugin(redis_store RedisStoreHandlerCreate hiredis libhiredis-dev)
endif()
