/* A factor is cut into blocks of whole lines, and each is a chunk for the grid. Its contexts then
 * find the scale of each line and of each direction. */
#include "pipelines/coding/low_rank/factors.h"

#include <math.h>
#include <stdlib.h>

#include "pipelines/coding/grid_fit.h"
#include "pipelines/coding/grid_forms.h"
#include "pipelines/coding/update.h"

fx_tile_shape fx_tile_shape_of(const fx_tensor *tensor, uint64_t first_chunk, size_t chunks,
                               size_t columns)
{
    uint64_t first = first_chunk * FX_CHUNK_VALUES;
    size_t count = FX_MIN(tensor->count - first, chunks * FX_CHUNK_VALUES);
    size_t rows = (first % columns + count + columns - 1) / columns;
    return (fx_tile_shape){first_chunk, chunks, count, {rows, columns}, first % columns};
}

static size_t lines_in_block(const fx_factors *f, size_t side, size_t first)
{
    return FX_MIN(f->shape.lines[side] - first, FX_CHUNK_VALUES / f->rank);
}

static fx_status decode_block(fx_span stored, uint16_t *values, size_t count, fx_scratch *scratch,
                              fx_error *err)
{
    fx_room room = {(uint8_t *)values, 0, count * sizeof *values};
    if (stored.size == room.capacity) {
        memcpy(values, stored.data, stored.size);
        return FX_OK;
    }
    fx_coding coding = {.version = FX_QUANTIZE_WITH_FACTORS,
                        .tensor = &(fx_tensor){.dtype = FX_BF16, .count = count},
                        .scratch = scratch};
    fx_scratch_level mark = fx_scratch_mark(scratch);
    fx_status st = fx_grid_read(&coding, stored, &room, err);
    fx_scratch_rewind(scratch, mark);
    return st;
}

static fx_status take_factor(fx_factors *f, size_t side, fx_cursor *rest, fx_scratch *scratch,
                             fx_error *err)
{
    for (size_t first = 0, lines; (lines = lines_in_block(f, side, first)); first += lines) {
        fx_span block = fx_take(rest, fx_take_number(rest, 3));
        FX_TRY(decode_block(block, fx_factor_line(f, side, first), lines * f->rank, scratch, err));
    }
    return FX_OK;
}

fx_status fx_factors_read(fx_factors *f, const fx_tensor *tensor, uint64_t first_chunk,
                          fx_span stored, fx_scratch *scratch, fx_error *err)
{
    fx_cursor rest = fx_cursor_over(stored);
    size_t chunks = fx_take_number(&rest, 1), columns = fx_take_number(&rest, 2);
    *f = (fx_factors){.rank = fx_take_number(&rest, 1)};
    if (chunks == 0 || chunks > FX_MOST_TILE_CHUNKS ||
        chunks > fx_tensor_chunks(tensor) - first_chunk || columns == 0 || f->rank == 0 ||
        f->rank > FX_MOST_DIRECTIONS)
        return fx_reject(err, "the header of its factors is malformed");
    f->shape = fx_tile_shape_of(tensor, first_chunk, chunks, columns);
    size_t count = (f->shape.lines[FX_ROWS] + columns) * f->rank;
    if (count > FX_MOST_FACTOR_VALUES || count > f->shape.count)
        return fx_reject(err, "its factors have %zu values, which is over the limit", count);

    f->values = malloc(count * sizeof *f->values);
    if (!f->values)
        return fx_out_of_memory(err);
    for (size_t side = 0; side < FX_SIDES; side++)
        FX_TRY(take_factor(f, side, &rest, scratch, err));
    for (size_t i = 0; i < f->rank; i++)
        f->weights[i] = (uint16_t)fx_take_number(&rest, 2);
    return fx_cursor_done(&rest) ? FX_OK : fx_reject(err, "its factors do not add up");
}

static inline float widened(uint16_t value)
{
    return fx_float_from_bits((uint32_t)value << 16);
}

/* For each direction of one factor: sums of products, of exact and of restored values. */
typedef struct {
    double exact, mixed, restored;
} products;

typedef struct {
    const fx_factors *exact;
    fx_rank_choice choice;
    products sums[FX_SIDES][FX_MOST_DIRECTIONS];
    uint16_t *values, *restored; /* These three are room for a block. */
    uint8_t *stored;
    fx_buf *out;
    fx_scratch *scratch;
    fx_error *err;
} writer;

/* A line that the grid only makes worse comes back as zeros. So one that did not move stays. */
static bool clear_spoilt_lines(const writer *w, fx_quantized *q)
{
    fx_axis *lines = &q->lifts.rows;
    for (size_t line = 0, at = 0; line < lines->length; line++) {
        float gain = 0;
        for (size_t i = 0; i < w->choice.rank; i++, at++)
            gain += widened(w->restored[at]) * (2 * q->values[at] - widened(w->restored[at]));
        lines->classes[line] = gain < 0 ? FX_LIFT_OF_ZEROS : 0;
        lines->used |= gain < 0;
    }
    return lines->used;
}

static fx_status store_and_restore(const writer *w, const fx_quantized *q, fx_span *stored)
{
    fx_room room = {w->stored, 0, q->count * sizeof *w->values};
    bool fits = false;
    FX_TRY(fx_grid_write(q, &room, &fits, w->scratch, w->err));
    *stored = fits && room.size < room.capacity ? (fx_span){room.data, room.size}
                                                : (fx_span){q->stored, room.capacity};
    return decode_block(*stored, w->restored, q->count, w->scratch, w->err);
}

static fx_status put_block(writer *w, size_t side, size_t first, size_t lines, double bits)
{
    size_t rank = w->choice.rank, count = lines * rank;
    for (size_t line = 0; line < lines; line++)
        memcpy(w->values + line * rank, fx_factor_line(w->exact, side, first + line),
               rank * sizeof *w->values);
    fx_tensor block = {.rank = 2, .shape = (uint64_t[]){lines, rank}, .count = count};
    fx_quantized q = {FX_BF16, (uint8_t *)w->values, .count = count, .tries_trellis = true};
    q.values = fx_as_floats(w->values, FX_BF16, count, w->scratch);
    if (!q.values || !fx_quantized_prepare(&q, &block, 0, w->scratch) ||
        !fx_scales_init(&q.lifts, count, rank, 0, w->scratch))
        return fx_out_of_memory(w->err);
    fx_fit_size(&q, bits / (double)count, 3 + rank);

    fx_span stored;
    FX_TRY(store_and_restore(w, &q, &stored));
    if (clear_spoilt_lines(w, &q))
        FX_TRY(store_and_restore(w, &q, &stored));
    fx_buf_number(w->out, stored.size, 3);
    fx_buf_append(w->out, stored.data, stored.size);
    for (size_t at = 0; at < count;) {
        for (products *sum = w->sums[side]; sum < w->sums[side] + rank; sum++, at++) {
            double exact = q.values[at], restored = widened(w->restored[at]);
            sum->exact += exact * exact;
            sum->mixed += exact * restored;
            sum->restored += restored * restored;
        }
    }
    return FX_OK;
}

/* In proportion to the bits that some lines need. */
static double need_of(const writer *w, size_t side, size_t first, size_t lines)
{
    static const double least = 0.001;
    double need = 0;
    for (size_t line = first; line < first + lines; line++) {
        const uint16_t *values = fx_factor_line(w->exact, side, line);
        float energy = 0;
        for (size_t i = 0; i < w->choice.rank; i++)
            energy += widened(values[i]) * widened(values[i]);
        need += least + fx_exact_log2(1 + energy / (w->choice.noise * (double)w->choice.rank));
    }
    return need;
}

static fx_status put_factor(writer *w, size_t side)
{
    fx_factors chosen = {w->exact->shape, .rank = w->choice.rank};
    double bits = w->choice.bits[side] / need_of(w, side, 0, chosen.shape.lines[side]);
    fx_scratch_level mark = fx_scratch_mark(w->scratch);
    for (size_t first = 0, lines; (lines = lines_in_block(&chosen, side, first)); first += lines) {
        FX_TRY(put_block(w, side, first, lines, bits * need_of(w, side, first, lines)));
        fx_scratch_rewind(w->scratch, mark);
    }
    return FX_OK;
}

/* By least squares. Without errors it would be the inverse of the singular value. */
static uint16_t weight_of(products u, products v)
{
    double squares = u.restored * v.restored * sqrt(u.exact);
    float weight = squares > 0 ? (float)(u.mixed * v.mixed / squares) : 0;
    uint16_t narrow;
    fx_kernel()->f32_to_bf16(&narrow, &weight, 1);
    return narrow;
}

fx_status fx_factors_write(const fx_factors *exact, fx_rank_choice choice, fx_buf *out,
                           fx_scratch *scratch, fx_error *err)
{
    uint16_t *room = fx_scratch_push(scratch, 3 * FX_CHUNK_VALUES * sizeof *room);
    if (!room)
        return fx_out_of_memory(err);
    writer w = {exact,
                choice,
                .values = room,
                .restored = room + FX_CHUNK_VALUES,
                .stored = (uint8_t *)(room + 2 * FX_CHUNK_VALUES),
                .out = out,
                .scratch = scratch,
                .err = err};
    fx_buf_number(out, exact->shape.chunks, 1);
    fx_buf_number(out, exact->shape.lines[FX_COLUMNS], 2);
    fx_buf_number(out, choice.rank, 1);
    for (size_t side = 0; side < FX_SIDES; side++)
        FX_TRY(put_factor(&w, side));
    for (size_t i = 0; i < choice.rank; i++)
        fx_buf_number(out, weight_of(w.sums[FX_ROWS][i], w.sums[FX_COLUMNS][i]), 2);
    return fx_buf_check(out, err);
}
