include_guard()

# Says why a plugin is missing, now and to whoever later looks up one of its operators.
function(lazyops_explain_absence name operators cause cure)
  set(hint "${cure}, then build lazyops again: \
pip install --force-reinstall --no-deps --no-cache-dir . in its source folder")
  message(WARNING "No ${operators}: ${cause}: ${hint}")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/${name}.absent "${operators}\n${cause}\n${hint}\n")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.absent DESTINATION lazyops/plugins)
endfunction()

function(lazyops_absent_plugin name operators library package)
  lazyops_explain_absence(${name} "${operators}" "lazyops was built without ${library}"
    "install ${library} and its headers (on Debian and Ubuntu: apt install ${package})")
endfunction()

# Links a plugin to a library that may lie outside the system's folders, as the ones that
# scripts/system-packages unpacks do. Unlike a RUNPATH, an RPATH also serves what that library needs.
function(lazyops_link_library name library include_dir)
  target_include_directories(${name}_plugin SYSTEM PRIVATE ${include_dir})
  target_link_libraries(${name}_plugin PRIVATE ${library})
  cmake_path(GET library PARENT_PATH folder)
  if(NOT folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
    set(folders ${folder})
    if(EXISTS ${folder}/${CMAKE_LIBRARY_ARCHITECTURE})
      list(APPEND folders ${folder}/${CMAKE_LIBRARY_ARCHITECTURE})
    endif()
    set_target_properties(${name}_plugin PROPERTIES INSTALL_RPATH "${folders}")
    target_link_options(${name}_plugin PRIVATE LINKER:--disable-new-dtags)
  endif()
endfunction()
