// Follows the text of a product kernel, named KERNEL. Each thread of a group is a fibre, and a barrier passes on the turn.
#include <ucontext.h>

static const uint THREADS = 256, STACK_BYTES = 1 << 16;
static ucontext_t scheduler, fibres[THREADS];
static char stacks[THREADS][STACK_BYTES];
static uint current, finished;
static uint3 group;
static void** bound;

void wait_for_group() { swapcontext(&fibres[current], &scheduler); }
uint index_in_group() { return current; }

struct Buffer {
    void* address;
    template <typename T> operator T*() { return static_cast<T*>(address); }
};

static void run_thread() {
    auto at = [](int index) { return Buffer{bound[index]}; };
    KERNEL(uint3(current, 0, 0), group, at(0), at(1), at(2), at(3), at(4), at(5), at(6));
    finished++;
}

extern "C" void run_group(uint x, uint y, void** buffers) {
    group = uint3(x, y, 0);
    bound = buffers;
    for (uint i = 0; i < THREADS; i++) {
        getcontext(&fibres[i]);
        fibres[i].uc_stack.ss_sp = stacks[i];
        fibres[i].uc_stack.ss_size = STACK_BYTES;
        fibres[i].uc_link = &scheduler;
        makecontext(&fibres[i], run_thread, 0);
    }
    // All threads meet the same barriers, so they finish in the same round.
    for (finished = 0; finished == 0;)
        for (current = 0; current < THREADS; current++) swapcontext(&scheduler, &fibres[current]);
}
