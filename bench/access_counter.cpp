// Counts the memory requests of one simulated warp, and then undoes its writes.
#include <cstdint>
#include <cstring>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "simulation.h"

namespace {
constexpr int kSectorBytes = 32;
struct Access {
  void* address;
  int n_bytes;
  char contents[16];
};
struct Request {
  std::set<uintptr_t> sectors;
  bool is_miss;  // The warp had not touched one of the sectors before.
};
std::vector<Access> undo_log;
std::unordered_set<uintptr_t> touched_sectors;
std::unordered_map<const void*, long> executions[kWarpSize];
// The n-th executions of a statement by the lanes of a warp make one request.
std::map<std::pair<const void*, long>, Request> requests;
}  // namespace

bool index_is_inside(long long, long long) { return true; }

void note_access(void* address, int n_bytes, const void* site) {
  Access access{address, n_bytes, {}};
  std::memcpy(access.contents, address, n_bytes);
  undo_log.push_back(access);
  uintptr_t sector = reinterpret_cast<uintptr_t>(address) / kSectorBytes;
  Request& request = requests[{site, executions[current_lane][site]++}];
  request.sectors.insert(sector);
  request.is_miss |= touched_sectors.insert(sector).second;
}

// Writes the fields of `WarpCounts` in gpu_estimate.py.
extern "C" void count_accesses(void (*kernel)(void**), void** args, unsigned warp, unsigned n_warps,
                               long* counts) {
  run_warp(kernel, args, warp, n_warps, false, [] {});
  counts[0] = requests.size(), counts[1] = counts[2] = 0;
  for (const auto& [key, request] : requests)
    counts[1] += request.is_miss, counts[2] += request.sectors.size();
  counts[3] = touched_sectors.size(), counts[4] = count_barriers();
  for (; !undo_log.empty(); undo_log.pop_back())
    std::memcpy(undo_log.back().address, undo_log.back().contents, undo_log.back().n_bytes);
  requests.clear(), touched_sectors.clear();
  for (auto& by_site : executions) by_site.clear();
}
