/* Start-up, a timer and semihosting for the MPS2 AN386. */
#include "board.h"

#include <string.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COPROCESSOR_ACCESS REGISTER(0xe000ed88)
#define TIMER_CONTROL REGISTER(0x40000000)
#define TIMER_VALUE REGISTER(0x40000004)
#define TIMER_RELOAD REGISTER(0x40000008)

enum { OPEN = 0x01, WRITE = 0x05, READ = 0x06, EXIT = 0x18 };
enum { READ_BINARY = 1, WRITE_BINARY = 5, EXIT_SUCCEEDED = 0x20026, EXIT_FAILED = 0x20023 };

extern uint32_t data_source[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
int main(void);
void reset(void);

static int host(int operation, uintptr_t argument)
{
    register int r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static int host_with(int operation, uintptr_t a, uintptr_t b, uintptr_t c)
{
    const uintptr_t arguments[] = {a, b, c};
    return host(operation, (uintptr_t)arguments);
}

int board_open(const char *name, int for_writing)
{
    return host_with(OPEN, (uintptr_t)name, for_writing ? WRITE_BINARY : READ_BINARY, strlen(name));
}

int board_read(int file, void *into, uint32_t size) { return !host_with(READ, file, (uintptr_t)into, size); }

void board_write(int file, const void *from, uint32_t size) { host_with(WRITE, file, (uintptr_t)from, size); }

uint32_t board_ticks(void) { return ~TIMER_VALUE; }

static void fault(void) { host(EXIT, EXIT_FAILED); }

void reset(void)
{
    COPROCESSOR_ACCESS |= 0xfu << 20; /* the FPU */
    __asm__ volatile("dsb\n isb");
    memcpy(data_start, data_source, (uintptr_t)data_end - (uintptr_t)data_start);
    memset(bss_start, 0, (uintptr_t)bss_end - (uintptr_t)bss_start);
    TIMER_RELOAD = TIMER_VALUE = UINT32_MAX;
    TIMER_CONTROL = 1;
    host(EXIT, main() ? EXIT_FAILED : EXIT_SUCCEEDED);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
