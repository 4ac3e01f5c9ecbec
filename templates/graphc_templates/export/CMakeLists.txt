# @mark@
# After add_subdirectory(this_folder), link each function of the folder as graphc::its_name.
cmake_minimum_required(VERSION 3.18)
project(graphc_exports LANGUAGES @languages@)

option(GRAPHC_NATIVE "Build C for this machine's processor, with its widest vectors" OFF)
option(GRAPHC_OPENMP "Give the _threaded functions threads, if OpenMP is found" ON)

function(graphc_library name source)
    set(target graphc_${name})
    add_library(${target} "${source}")
    add_library(graphc::${name} ALIAS ${target})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} POSITION_INDEPENDENT_CODE ON)
    target_include_directories(${target} INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
    target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O2>)  # if no build type is chosen
    if(source MATCHES "[.]cu$")
        find_package(CUDAToolkit REQUIRED)
        set_target_properties(${target} PROPERTIES CUDA_STANDARD 17)
        target_compile_options(${target} PRIVATE --fmad=false ${ARGN})
        target_link_libraries(${target} INTERFACE CUDA::cudart_static stdc++)
        return()
    endif()
    set_target_properties(${target} PROPERTIES C_STANDARD 11)
    target_compile_options(${target} PRIVATE -ffp-contract=off)
    target_link_libraries(${target} PRIVATE m)
    if(GRAPHC_NATIVE AND CMAKE_SYSTEM_PROCESSOR MATCHES "arm64|aarch64")
        target_compile_options(${target} PRIVATE -mcpu=native)
    elseif(GRAPHC_NATIVE)
        target_compile_options(${target} PRIVATE -march=native)
    endif()
    if(GRAPHC_OPENMP)
        find_package(OpenMP QUIET COMPONENTS C)
        if(OpenMP_C_FOUND)
            target_link_libraries(${target} PRIVATE OpenMP::OpenMP_C)
        endif()
    endif()
endfunction()

@libraries@
