/* A growable byte buffer. */
#include "core/base/buf.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

static void *prefer_huge_pages(void *memory, size_t size)
{
    enum { HUGE_PAGE = 2 << 20 };
    size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
    if (memory && size >= skipped + HUGE_PAGE)
        madvise((uint8_t *)memory + skipped, (size - skipped) / HUGE_PAGE * HUGE_PAGE,
                MADV_HUGEPAGE);
    return memory;
}

void *fx_allocate_large(size_t size)
{
    return prefer_huge_pages(malloc(size), size);
}

uint8_t *fx_buf_room(fx_buf *buf, size_t size)
{
    if (buf->failed)
        return NULL;
    if (!buf->data || size > buf->capacity - buf->size) {
        size_t capacity = FX_MAX(buf->size + size, buf->size + buf->size / 2 + 64);
        uint8_t *data = size > SIZE_MAX / 4 ? NULL
                        : buf->data         ? realloc(buf->data, capacity)
                                            : fx_allocate_large(capacity);
        buf->failed = !data;
        if (!data)
            return NULL;
        buf->data = data;
        buf->capacity = capacity;
    }
    return buf->data + buf->size;
}

void fx_buf_append(fx_buf *buf, const void *data, size_t size)
{
    uint8_t *room = fx_buf_room(buf, size);
    if (room && size) {
        memcpy(room, data, size);
        buf->size += size;
    }
}

void fx_buf_fill(fx_buf *buf, uint8_t byte, size_t count)
{
    uint8_t *room = fx_buf_room(buf, count);
    if (room) {
        memset(room, byte, count);
        buf->size += count;
    }
}

void fx_buf_number(fx_buf *buf, uint64_t value, size_t width)
{
    fx_buf_append(buf, &value, width);
}

void fx_buf_varint(fx_buf *buf, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        fx_buf_number(buf, value | 0x80, 1);
    fx_buf_number(buf, value, 1);
}

void fx_buf_puts(fx_buf *buf, const char *text)
{
    fx_buf_append(buf, text, strlen(text));
}

void fx_buf_printf(fx_buf *buf, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    size_t length = (size_t)vsnprintf(NULL, 0, fmt, args);
    va_end(args);

    char *room = (char *)fx_buf_room(buf, length + 1);
    if (!room)
        return;
    va_start(args, fmt);
    vsnprintf(room, length + 1, fmt, args);
    va_end(args);
    buf->size += length;
}

const char *fx_buf_text(fx_buf *buf)
{
    uint8_t *end = fx_buf_room(buf, 1);
    if (!end)
        return "";
    *end = '\0';
    return (const char *)buf->data;
}

void fx_buf_release(fx_buf *buf)
{
    free(buf->data);
    *buf = (fx_buf){0};
}
