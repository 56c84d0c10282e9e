cmake_minimum_required(VERSION 3.21)
project(predict LANGUAGES CXX)

set(TORCH_ROOT "" CACHE PATH "A libtorch folder, or the folder of the torch Python package")
find_library(torch_cpu_library torch_cpu PATHS "${TORCH_ROOT}/lib" NO_DEFAULT_PATH REQUIRED)
find_library(c10_library c10 PATHS "${TORCH_ROOT}/lib" NO_DEFAULT_PATH REQUIRED)
# The compiled model links to it, and finds it only if this program has loaded it.
find_library(torch_library torch PATHS "${TORCH_ROOT}/lib" NO_DEFAULT_PATH REQUIRED)

add_executable(predict predict.cpp)
target_compile_features(predict PRIVATE cxx_std_20)
target_include_directories(predict SYSTEM PRIVATE "${TORCH_ROOT}/include")
target_link_options(predict PRIVATE "$<$<PLATFORM_ID:Linux>:LINKER:--no-as-needed>")
target_link_libraries(predict PRIVATE "${torch_library}" "${torch_cpu_library}" "${c10_library}"
                                      ${CMAKE_DL_LIBS})
