// Runs the lanes of a warp as coroutines, which take turns at each collective operation.
#undef _FORTIFY_SOURCE  // It rejects a longjmp to another stack.
#include <setjmp.h>
#include <ucontext.h>

#include "simulation.h"

namespace {
struct Lane {
  jmp_buf state;  // swapcontext would make a system call at each switch.
  bool is_running;
  long n_barriers;
  char stack[1 << 17];
};
Lane lanes[kWarpSize];
jmp_buf scheduler;
void (*entry_point)(void**);
void** arguments;

void resume(int lane) {
  current_lane = lane;
  if (!_setjmp(scheduler)) _longjmp(lanes[lane].state, 1);
}

void suspend() {
  if (!_setjmp(lanes[current_lane].state)) _longjmp(scheduler, 1);
}

void serve() {
  while (true) {
    suspend();
    entry_point(arguments);
    lanes[current_lane].is_running = false;
  }
}

bool create_lanes() {
  for (current_lane = 0; current_lane < kWarpSize; ++current_lane) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = lanes[current_lane].stack;
    context.uc_stack.ss_size = sizeof(Lane::stack);
    makecontext(&context, serve, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
  }
  return true;
}
}  // namespace

int current_lane;
unsigned current_warp, warp_count;

void wait_for_lanes() {
  ++lanes[current_lane].n_barriers;
  suspend();
}

long count_barriers() { return lanes[current_lane].n_barriers; }

// Returns whether all lanes passed the same number of barriers.
bool run_warp(void (*kernel)(void**), void** args, unsigned warp, unsigned n_warps, bool backwards,
              void (*after_lane)()) {
  static bool is_created = create_lanes();
  entry_point = kernel, arguments = args, current_warp = warp, warp_count = n_warps;
  for (Lane& lane : lanes) lane.is_running = true, lane.n_barriers = 0;
  for (int n_running = kWarpSize; n_running;)
    for (int turn = 0; turn < kWarpSize; ++turn) {
      int lane = backwards ? kWarpSize - 1 - turn : turn;
      if (!lanes[lane].is_running) continue;
      resume(lane);
      if (lanes[lane].is_running) continue;
      --n_running;
      after_lane();
    }
  for (Lane& lane : lanes)
    if (lane.n_barriers != lanes[0].n_barriers) return false;
  return true;
}
