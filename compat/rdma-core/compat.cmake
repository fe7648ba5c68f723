
# SPDX-License-Identifier: (GPL-2.0 OR Linux-OpenIB)
target_sources(rox PRIVATE compat.c)
target_compile_options(rox PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/compat.h)
# That header comes before a file can ask for this itself.
target_compile_options(rox PRIVATE -D_GNU_SOURCE=)

# Without our patches, kernel-headers/CMakeLists.txt does not know our header.
if (NOT EXISTS ${BUILD_INCLUDE}/rdma/rox-abi.h)
  set(ROX_ABI ${PROJECT_SOURCE_DIR}/kernel-headers/rdma/rox-abi.h)
  rdma_create_symlink(${ROX_ABI} ${BUILD_INCLUDE}/rdma/rox-abi.h)
  execute_process(COMMAND ${PYTHON_EXECUTABLE} ${PROJECT_SOURCE_DIR}/buildlib/make_abi_structs.py
    ${ROX_ABI} ${BUILD_INCLUDE}/kernel-abi/rox-abi.h)
endif()
