/* All that main.c needs from a board. Here the files are the host's, through semihosting. */
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

int board_open(const char *name, int for_writing); /* negative if it fails */
int board_read(int file, void *into, uint32_t size); /* whether all of it came */
void board_write(int file, const void *from, uint32_t size);
uint32_t board_ticks(void); /* at 25 MHz */

#endif
