// Counts what numba tolerates and a GPU does not: indices out of bounds, elements with two writers,
// and collective operations that some lanes of a warp do not reach.
#include <cstring>
#include <unordered_map>
#include <vector>

#include "simulation.h"

namespace {
struct Access {
  const void* address;
  int n_bytes;
  char contents[16];
};
std::vector<Access> accesses;                  // of the running thread or warp
std::unordered_map<const void*, long> owners;  // the first one that changed each element
long owner, n_out_of_bounds, n_shared;

void end_owner() {
  for (const Access& access : accesses)
    if (std::memcmp(access.contents, access.address, access.n_bytes))
      n_shared += owners.try_emplace(access.address, owner).first->second != owner;
  accesses.clear();
  ++owner;
}
}  // namespace

bool index_is_inside(long long index, long long length) {
  bool inside = 0 <= index && index < length;
  n_out_of_bounds += !inside;
  return inside;
}

void note_access(void* address, int n_bytes, const void*) {
  Access access{address, n_bytes, {}};
  std::memcpy(access.contents, address, n_bytes);
  accesses.push_back(access);
}

// With `per_warp`, an element belongs to a warp rather than to a thread.
extern "C" void check_launch(void (*kernel)(void**), void** args, unsigned n_warps, int per_warp,
                             int backwards, long* faults) {
  long n_divergent = n_out_of_bounds = n_shared = 0;
  owners.clear();
  for (unsigned turn = 0; turn < n_warps; ++turn) {
    unsigned warp = backwards ? n_warps - 1 - turn : turn;
    n_divergent += !run_warp(kernel, args, warp, n_warps, backwards, per_warp ? [] {} : end_owner);
    end_owner();
  }
  faults[0] = n_out_of_bounds, faults[1] = n_shared, faults[2] = n_divergent;
}
