include(../store/optional.cmake)

option(LAZYOPS_WITH_GLOO "Build the collectives if Gloo is found" ON)
find_path(GLOO_INCLUDE_DIR gloo/transport/tcp/device.h)
find_library(GLOO_LIBRARY gloo)
if(LAZYOPS_WITH_GLOO AND GLOO_INCLUDE_DIR AND GLOO_LIBRARY)
  lazyops_plugin(gloo_ops
    algorithms.cc collectives.cc link.cc mesh.cc rendezvous.cc roll_call.cc sockets.cc world.cc)
  lazyops_link_library(gloo_ops ${GLOO_LIBRARY} ${GLOO_INCLUDE_DIR})
  # Reading Gloo's headers takes longer than compiling the sources, so do it once.
  set_target_properties(gloo_ops_plugin PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(gloo_ops_plugin PRIVATE Threads::Threads)
else()
  lazyops_absent_plugin(gloo_ops
    "AllConcat Allgather Allreduce Barrier Broadcast CloneCommonWorld CreateCommonWorld \
DestroyCommonWorld ReduceScatter"
    Gloo libgloo-dev)
endif()
