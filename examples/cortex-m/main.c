/* Acts on each observation in observations.bin, and writes to results.bin what it did and what that took. */
#include "board.h"
#include "policy.h"

enum { PAINTED_WORDS = 1024, PAINT = 0x5a5a5a5a };

static gst_policy_input observation[GST_POLICY_OBSERVATION_SIZE];
static struct {
    uint32_t ticks, stack_bytes;
    float action[GST_POLICY_ACTION_SIZE];
} result;

int main(void)
{
    const int in = board_open("observations.bin", 0), out = board_open("results.bin", 1);
    if (in < 0 || out < 0) return 1;

    volatile uint32_t *stack;
    __asm__ volatile("mov %0, sp" : "=r"(stack));
    while (board_read(in, observation, sizeof observation)) {
        int depth = PAINTED_WORDS;
        for (int word = 1; word <= depth; ++word) stack[-word] = PAINT;

        const uint32_t start = board_ticks();
        gst_policy(observation, result.action);
        result.ticks = board_ticks() - start;

        while (depth && stack[-depth] == PAINT) --depth;
        result.stack_bytes = 4 * depth;
        board_write(out, &result, sizeof result);
    }
    return 0;
}
