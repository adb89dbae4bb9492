/* A bump allocator over a list of blocks. */
#include "core/base/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/sanitize.h"

/* Under ASan every allocation is a block of its own, so that an overrun is seen. */
enum { BLOCK_SIZE = FX_ASAN ? 0 : 16 << 10, FIRST_CAPACITY = 4 };

struct fx_arena_block {
    struct fx_arena_block *next;
    size_t used, capacity;
    alignas(max_align_t) unsigned char data[];
};

static struct fx_arena_block *add_block(fx_arena *arena, size_t bytes)
{
    size_t capacity = FX_MAX(bytes, (size_t)BLOCK_SIZE);
    struct fx_arena_block *block = malloc(sizeof *block + capacity);
    if (!block)
        return NULL;
    /* A large allocation goes second in the list, to keep the first block's spare room in use. */
    struct fx_arena_block **link =
        arena->blocks && bytes > BLOCK_SIZE / 2 ? &arena->blocks->next : &arena->blocks;
    *block = (struct fx_arena_block){.next = *link, .capacity = capacity};
    *link = block;
    return block;
}

void *fx_arena_alloc(fx_arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;

    struct fx_arena_block *block = arena->blocks;
    if (!block || block->used + bytes > block->capacity)
        block = add_block(arena, bytes);
    if (!block)
        return NULL;
    void *memory = block->data + block->used;
    block->used += (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    return memset(memory, 0, bytes);
}

void *fx_arena_copy(fx_arena *arena, const void *data, size_t size)
{
    void *copy = fx_arena_alloc(arena, size + 1, 1);
    return copy && size ? memcpy(copy, data, size) : copy;
}

char *fx_arena_strdup(fx_arena *arena, const char *text)
{
    return fx_arena_copy(arena, text, strlen(text));
}

char *fx_arena_vprintf(fx_arena *arena, const char *fmt, va_list args)
{
    char brief[128]; /* Most texts fit, and are then formatted only once. */
    va_list again;
    va_copy(again, args);
    int length = vsnprintf(brief, sizeof brief, fmt, again);
    va_end(again);

    char *text = length < 0 ? NULL : fx_arena_alloc(arena, (size_t)length + 1, 1);
    if (text && (size_t)length < sizeof brief)
        memcpy(text, brief, (size_t)length + 1);
    else if (text)
        vsnprintf(text, (size_t)length + 1, fmt, args);
    return text;
}

char *fx_arena_printf(fx_arena *arena, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    char *text = fx_arena_vprintf(arena, fmt, args);
    va_end(args);
    return text;
}

void *fx_arena_grow(fx_arena *arena, void *items, size_t count, size_t size)
{
    if (items && (count < FIRST_CAPACITY || (count & (count - 1)) != 0))
        return items;
    void *larger = fx_arena_alloc(arena, FX_MAX(2 * count, (size_t)FIRST_CAPACITY), size);
    return larger && items ? memcpy(larger, items, count * size) : larger;
}

void fx_arena_release(fx_arena *arena)
{
    while (arena->blocks) {
        struct fx_arena_block *next = arena->blocks->next;
        free(arena->blocks);
        arena->blocks = next;
    }
}
