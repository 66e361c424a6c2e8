add_library(matrix_product OBJECT product.cc product_avx2.cc)
set_target_properties(matrix_product PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(matrix_product PRIVATE ${PROJECT_SOURCE_DIR}/plugins)

lazyops_plugin(nn activation.cc dense.cc dropout.cc loss.cc matmul.cc softmax.cc)
target_link_libraries(nn_plugin PRIVATE matrix_product)

lazyops_plugin(conv batch_norm.cc conv.cc layout.cc lrn.cc patches_avx2.cc pool.cc window.cc)
target_link_libraries(conv_plugin PRIVATE matrix_product)
