/* Finds a tensor's rows and columns, and scales them by their lifts. */
#include "pipelines/coding/lifts.h"

#include "pipelines/coding/entropy.h"

/* A row is the last axis, or the last few if they are as short as a kernel's. Each channel of a
 * convolution is then made of whole rows or whole columns, in PyTorch's order and in Keras's. */
uint64_t fx_line_length(const fx_tensor *tensor)
{
    enum { SHORTEST = 16 };
    uint64_t length = 1;
    for (size_t axis = tensor->rank; axis > 0 && length < SHORTEST; axis--)
        if (length * tensor->shape[axis - 1] < tensor->count)
            length *= tensor->shape[axis - 1];
        else
            break;
    return length > 1 ? length : tensor->count;
}

bool fx_has_columns(const fx_tensor *tensor)
{
    return fx_line_length(tensor) < tensor->count;
}

bool fx_lifts_init(fx_lifts *lifts, const fx_tensor *tensor, uint64_t chunk, fx_scratch *scratch)
{
    /* Of a row that is longer than the chunk, all that matters is where it ends. */
    uint64_t whole = fx_line_length(tensor), to_end = whole - chunk * FX_CHUNK_VALUES % whole;
    size_t count = fx_chunk_values(tensor, chunk), length = FX_MIN(whole, count);
    return fx_scales_init(lifts, count, length, length - FX_MIN(to_end, length), scratch);
}

static double bits_of(const fx_axis *axis)
{
    if (!axis->used)
        return 0;
    fx_symbols symbols = {.tokens = axis->classes, .count = axis->length};
    fx_count_tokens(&symbols);
    fx_entropy_cost cost = fx_entropy_estimate(&symbols);
    return cost.payload + cost.overhead;
}

double fx_lifts_bits(const fx_lifts *lifts)
{
    enum { HEADER_BYTES = 8 };
    return 8 * HEADER_BYTES + bits_of(&lifts->rows) + bits_of(&lifts->columns);
}

/* Two to the power of the lift, or of minus the lift. The bits of 2^-127 are those of zero. */
static inline float factor_of(uint8_t row, uint8_t column, int sign)
{
    return fx_float_from_bits((uint32_t)(127 + sign * FX_MAX(row, column)) << 23);
}

/* In whole runs, which the compiler turns into vectors. */
static inline void scale_row(float *restrict values, size_t count, uint8_t row,
                             const uint8_t *restrict columns, int sign)
{
    enum { RUN = 16 };
    size_t done = 0;
    for (; done + RUN <= count; done += RUN)
        for (size_t i = 0; i < RUN; i++)
            values[done + i] *= factor_of(row, columns[done + i], sign);
    for (; done < count; done++)
        values[done] *= factor_of(row, columns[done], sign);
}

static inline void scale(const fx_lifts *lifts, size_t first, size_t count, float *values, int sign)
{
    size_t length = lifts->columns.length, place = lifts->first_column + first;
    for (size_t row = place / length, column = place % length; count; row++, column = 0) {
        size_t part = FX_MIN(count, length - column);
        if (lifts->rows.classes[row] || lifts->columns.used)
            scale_row(values, part, lifts->rows.classes[row], lifts->columns.classes + column,
                      sign);
        values += part;
        count -= part;
    }
}

void fx_lift(const fx_lifts *lifts, size_t first, size_t count, float *values)
{
    scale(lifts, first, count, values, 1);
}

void fx_lower(const fx_lifts *lifts, size_t first, size_t count, float *values)
{
    if (fx_lifts_any(lifts))
        scale(lifts, first, count, values, -1);
}
