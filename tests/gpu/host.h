// Runs the CUDA text of a kernel on the host, on CuPy's own array class.
#include <cassert>
#include <cmath>
#include <cstring>
#include <stddef.h>
#include <tuple>
#include <utility>

#include "simulation.h"

#define __device__
#define __host__
#define __global__
#define __forceinline__ inline
#define CUDART_INF HUGE_VAL
#define CUDART_INF_F HUGE_VALF
#define CUDART_NAN double(NAN)
#define CUDART_NAN_F NAN

using std::abs, std::ceil, std::exp, std::floor, std::isfinite, std::isinf, std::isnan, std::log,
    std::log1p, std::log2, std::pow, std::signbit, std::sqrt;
int __popc(unsigned), __popcll(unsigned long long);

// A thread block is one warp.
struct Dimension { unsigned x; };
#define threadIdx (Dimension{unsigned(current_lane)})
#define blockIdx (Dimension{current_warp})
#define blockDim (Dimension{kWarpSize})
#define gridDim (Dimension{warp_count})
#define __syncwarp wait_for_lanes

template <class T>
T __shfl_xor_sync(unsigned, T value, int mask, int) {
  static T values[2][kWarpSize];  // A lane can be one barrier ahead of the others.
  T* exchanged = values[count_barriers() & 1];
  exchanged[current_lane] = value;
  wait_for_lanes();
  return exchanged[current_lane ^ mask];
}

// CUDA's min and max take mixed types, and prefer a number to NaN.
template <class A, class B> auto min(A a, B b) { return a < b || b != b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a > b || b != b ? a : b; }

#include "cupy/carray.cuh"

// The observer is told of every element that a lane touches.
template <class T, int N, bool Contiguous, bool Small>
struct CheckedArray : CArray<T, N, Contiguous, Small> {
  using Base = CArray<T, N, Contiguous, Small>;

  T& operator[](long long i) {
    if (!index_is_inside(i, this->size())) return get_dummy_element();
    return record_element(Base::operator[](i), __builtin_return_address(0));
  }

  template <class Index>
  T& _indexing(const Index& index) {
    auto all_inside = [&](auto... i) {
      int axis = 0;
      return (index_is_inside(i, this->shape()[axis++]) && ...);
    };
    if (!std::apply(all_inside, index)) return get_dummy_element();
    return record_element(Base::_indexing(index), __builtin_return_address(0));
  }

  template <class... Index>
  auto _slicing(const Index&... index) {
    auto part = Base::_slicing(index...);
    return CheckedArray<T, decltype(part)::ndim, Contiguous, Small>{part};
  }

  static T& record_element(T& element, const void* site) {
    note_access(&element, sizeof(T), site);
    return element;
  }

  static T& get_dummy_element() {
    static T element;
    return element;
  }
};
#define CArray CheckedArray

template <class... A, size_t... I>
void call_kernel(void (*kernel)(A...), void** args, std::index_sequence<I...>) {
  kernel(*static_cast<A*>(args[I])...);
}

template <class... A>
void call_kernel(void (*kernel)(A...), void** args) {
  call_kernel(kernel, args, std::index_sequence_for<A...>());
}
