cmake_minimum_required(VERSION 3.21)
project(pdp LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# find_package(Torch) would look for a CUDA toolkit; headers and torch_cpu are all we use.
if(NOT TORCH_ROOT)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE TORCH_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
find_library(torch_cpu_library torch_cpu PATHS "${TORCH_ROOT}/lib" NO_DEFAULT_PATH NO_CACHE REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/kernels/*.cpp csrc/ops/*.cpp)
add_library(pdp SHARED ${sources})
target_compile_features(pdp PRIVATE cxx_std_20)
target_compile_definitions(pdp PRIVATE TORCH_TARGET_VERSION=0x020b000000000000)
# Without contraction, every instruction set and every position in a batch rounds alike.
target_compile_options(pdp PRIVATE -Wall -Wextra -ffp-contract=off -fno-math-errno -fno-trapping-math)
target_include_directories(pdp PRIVATE csrc)
target_include_directories(pdp SYSTEM PRIVATE "${TORCH_ROOT}/include")
find_package(Threads REQUIRED)
target_link_libraries(pdp PRIVATE "${torch_cpu_library}" Threads::Threads)
set_target_properties(pdp PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

install(TARGETS pdp LIBRARY DESTINATION pdp/ops)
