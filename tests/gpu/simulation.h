// The interface between a simulated kernel (host.h), scheduler.cpp and an observer of accesses.
#pragma once

constexpr int kWarpSize = 32;
extern int current_lane;
extern unsigned current_warp, warp_count;

void wait_for_lanes();
long count_barriers();
bool run_warp(void (*kernel)(void**), void** args, unsigned warp, unsigned n_warps, bool backwards,
              void (*after_lane)());

// The observer defines these. `site` identifies the statement that makes the access.
bool index_is_inside(long long index, long long length);
void note_access(void* address, int n_bytes, const void* site);
