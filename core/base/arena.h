/* Many small allocations with one lifetime. */
#ifndef FX_CORE_BASE_ARENA_H
#define FX_CORE_BASE_ARENA_H

#include <stdarg.h>
#include <stddef.h>

#include "core/base/error.h"

/* Starts as {0}. Every function returns NULL when memory runs out. */
typedef struct {
    struct fx_arena_block *blocks;
} fx_arena;

/* Zeroed and aligned for any type. A count of zero still gives a pointer. */
void *fx_arena_alloc(fx_arena *arena, size_t count, size_t size);
#define FX_NEW(arena, type, count) ((type *)fx_arena_alloc(arena, count, sizeof(type)))

/* The copy is followed by a NUL, so it serves for text too. */
void *fx_arena_copy(fx_arena *arena, const void *data, size_t size);
char *fx_arena_strdup(fx_arena *arena, const char *text);
char *fx_arena_printf(fx_arena *arena, const char *fmt, ...) FX_PRINTF(2, 3);
char *fx_arena_vprintf(fx_arena *arena, const char *fmt, va_list args) FX_PRINTF(2, 0);

/* Returns `items`, or a copy of it, with room for one more than `count`. The array must have been
 * grown by this function alone, starting from NULL: its capacity is implied by its count. */
void *fx_arena_grow(fx_arena *arena, void *items, size_t count, size_t size);

void fx_arena_release(fx_arena *arena);

#endif
