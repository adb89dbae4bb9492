/* Little-endian numbers, and a cursor that cannot read past the end of its bytes. */
#ifndef FX_CORE_BASE_BYTES_H
#define FX_CORE_BASE_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(size_t) == 8,
               "fx needs a 64-bit little-endian machine: tensors are used as they are stored");

typedef struct {
    const uint8_t *data;
    size_t size;
} fx_span;

static inline bool fx_span_equal(fx_span a, fx_span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool fx_span_starts_with(fx_span span, const char *prefix)
{
    return span.size >= strlen(prefix) && memcmp(span.data, prefix, strlen(prefix)) == 0;
}

/* `width` is 1 to 8 bytes. */
static inline uint64_t fx_load(const void *from, size_t width)
{
    uint64_t value = 0;
    memcpy(&value, from, width);
    return value;
}

static inline void fx_store(void *to, uint64_t value, size_t width)
{
    memcpy(to, &value, width);
}

/* For loops in which `width` (1, 2, 4 or 8) is not a constant: these spare a call to memcpy. */
static inline uint64_t fx_load_value(const void *from, size_t width)
{
    if (width > 2)
        return width == 4 ? fx_load(from, 4) : fx_load(from, 8);
    return width == 2 ? fx_load(from, 2) : fx_load(from, 1);
}

static inline void fx_store_value(void *to, uint64_t value, size_t width)
{
    if (width > 2)
        width == 4 ? fx_store(to, value, 4) : fx_store(to, value, 8);
    else
        width == 2 ? fx_store(to, value, 2) : fx_store(to, value, 1);
}

static inline uint32_t fx_float_bits(float value)
{
    return (uint32_t)fx_load(&value, sizeof value);
}

static inline float fx_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint64_t fx_double_bits(double value)
{
    return fx_load(&value, sizeof value);
}

static inline double fx_double_from_bits(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* A read past the end gives zeros and sets `overrun`, so one check can follow many reads. */
typedef struct {
    const uint8_t *data;
    size_t left;
    bool overrun;
} fx_cursor;

static inline fx_cursor fx_cursor_over(fx_span span)
{
    return (fx_cursor){.data = span.data, .left = span.size};
}

static inline fx_span fx_take(fx_cursor *cursor, uint64_t size)
{
    if (size > cursor->left) {
        cursor->overrun = true;
        cursor->left = size = 0;
    }
    fx_span taken = {cursor->data, size};
    if (size)
        cursor->data += size;
    cursor->left -= size;
    return taken;
}

static inline uint64_t fx_take_number(fx_cursor *cursor, size_t width)
{
    fx_span bytes = fx_take(cursor, width);
    return bytes.size ? fx_load(bytes.data, width) : 0;
}

/* Protobuf's base-128 number. One of more than ten bytes counts as an overrun. */
static inline uint64_t fx_take_varint(fx_cursor *cursor)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 70; shift += 7) {
        uint64_t byte = fx_take_number(cursor, 1);
        value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    cursor->overrun = true;
    return 0;
}

/* True if every read was in bounds and nothing is left over. */
static inline bool fx_cursor_done(const fx_cursor *cursor)
{
    return !cursor->overrun && cursor->left == 0;
}

#endif
