Python_add_library(dl_extension MODULE WITH_SOABI dl.c)
set_target_properties(dl_extension PROPERTIES OUTPUT_NAME dl)
target_link_libraries(dl_extension PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS dl_extension LIBRARY DESTINATION lazyops/_native)
