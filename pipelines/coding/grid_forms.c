/* Writes and reads a quantized chunk: its grid, its contexts, its indices and what escaped. */
#include "pipelines/coding/grid_forms.h"

#include <math.h>

#include "pipelines/coding/lossless.h"

/* The flags of the modelled form. Above them is the logarithm of the number of lanes. */
enum { HAS_CENTRE = 1, HAS_DITHER = 2, HAS_PULLS = 4, HAS_ROWS = 8, HAS_COLUMNS = 16 };
enum { LANES_SHIFT = 5 };

static const uint8_t modelled_forms[] = {
    [FX_NO_TRELLIS] = FX_FORM_MODELLED,
    [FX_TRELLIS_SHARED] = FX_FORM_SHARED_TRELLIS,
    [FX_TRELLIS_SPLIT] = FX_FORM_SPLIT_TRELLIS,
};

/* A chunk that has outgrown its room no longer `fits`, and takes nothing more. */
typedef struct {
    fx_room room;
    bool fits;
    fx_scratch *scratch;
    fx_error *err;
} writer;

static void put_bytes(writer *w, const void *bytes, size_t size)
{
    w->fits = w->fits && size <= w->room.capacity - w->room.size;
    if (w->fits) {
        memcpy(w->room.data + w->room.size, bytes, size);
        w->room.size += size;
    }
}

static void put_number(writer *w, uint64_t number, size_t width)
{
    put_bytes(w, &number, width);
}

static fx_status put_symbols(writer *w, const fx_symbols *symbols)
{
    return w->fits ? fx_entropy_encode(symbols, &w->room, &w->fits, w->scratch, w->err) : FX_OK;
}

static void put_grid(writer *w, const fx_grid *grid, unsigned flags)
{
    put_number(w, fx_float_bits(grid->step), 4);
    if (flags & HAS_CENTRE)
        put_number(w, (uint32_t)(grid->centre + FX_INDEX_LIMIT), 3);
    if (flags & HAS_DITHER)
        put_number(w, grid->dither_key, 4);
    for (size_t i = 0; (flags & HAS_PULLS) && i < FX_COUNT(grid->pulls); i++)
        put_number(w, (uint64_t)lrintf((grid->pulls[i] + 0.5F) * FX_PULL_PARTS), 1);
}

static fx_status put_classes(writer *w, const fx_axis *axis)
{
    if (!axis->used)
        return FX_OK;
    fx_symbols symbols = {.tokens = axis->classes, .count = axis->length};
    fx_count_tokens(&symbols);
    return put_symbols(w, &symbols);
}

static fx_status put_contexts(writer *w, const fx_scales *scales, fx_window window)
{
    put_number(w, scales->columns.length, 2);
    put_number(w, scales->first_column, 2);
    put_number(w, window.lowest, 1);
    put_number(w, window.size, 1);
    FX_TRY(put_classes(w, &scales->rows));
    return put_classes(w, &scales->columns);
}

static fx_status put_lifts(writer *w, const fx_lifts *lifts)
{
    put_number(w, FX_FORM_LIFTED, 1);
    put_number(w, (lifts->rows.used ? HAS_ROWS : 0) | (lifts->columns.used ? HAS_COLUMNS : 0), 1);
    put_number(w, lifts->columns.length, 3);
    put_number(w, lifts->first_column, 3);
    FX_TRY(put_classes(w, &lifts->rows));
    return put_classes(w, &lifts->columns);
}

static fx_status put_escapes(writer *w, const fx_quantized *q)
{
    size_t width = fx_dtype_size(q->dtype), size = q->symbols.counts.of[FX_TOKEN_ESCAPE] * width;
    if (size == 0 || !w->fits)
        return FX_OK;
    uint8_t *values = fx_scratch_push(w->scratch, 2 * size + 1), *next = values;
    if (!values)
        return fx_out_of_memory(w->err);
    for (size_t i = 0; i < q->count; i++) {
        if (q->indices[i] == FX_ESCAPE) {
            memcpy(next, q->stored + i * width, width);
            next += width;
        }
    }
    fx_room coded = {next, 0, size + 1};
    FX_TRY(fx_lossless_encode((fx_span){values, size}, q->dtype, FX_LOSSLESS_DEFAULT_LEVEL, &coded,
                              w->scratch, w->err));
    put_bytes(w, coded.data, coded.size);
    return FX_OK;
}

static unsigned flags_for(const fx_quantized *q)
{
    const fx_grid *grid = &q->grid;
    bool has_contexts = q->window.size;
    return (grid->centre ? HAS_CENTRE : 0) | (grid->dithered ? HAS_DITHER : 0) |
           (grid->pulls[0] != 0 || grid->pulls[1] != 0 ? HAS_PULLS : 0) |
           (has_contexts && q->scales.rows.used ? HAS_ROWS : 0) |
           (has_contexts && q->scales.columns.used ? HAS_COLUMNS : 0) |
           (unsigned)__builtin_ctzll(q->symbols.layout.lanes) << LANES_SHIFT;
}

static fx_status put_chunk(writer *w, const fx_quantized *q)
{
    unsigned flags = flags_for(q);
    if (!(flags & (HAS_CENTRE | HAS_DITHER)) && q->symbols.counts.of[0] == q->count) {
        put_number(w, FX_FORM_ZERO, 1);
        return FX_OK;
    }
    if (fx_lifts_any(&q->lifts))
        FX_TRY(put_lifts(w, &q->lifts));
    put_number(w, modelled_forms[q->trellis] | flags << 8, 2);
    put_grid(w, &q->grid, flags);
    if (flags & (HAS_ROWS | HAS_COLUMNS))
        FX_TRY(put_contexts(w, &q->scales, q->window));
    FX_TRY(put_symbols(w, &q->symbols));
    return put_escapes(w, q);
}

fx_status fx_grid_write(const fx_quantized *q, fx_room *out, bool *fits, fx_scratch *scratch,
                        fx_error *err)
{
    writer w = {{out->data, 0, q->count * fx_dtype_size(q->dtype)}, true, scratch, err};
    fx_scratch_level mark = fx_scratch_mark(scratch);
    fx_status st = put_chunk(&w, q);
    fx_scratch_rewind(scratch, mark);
    *fits = w.fits;
    if (w.fits)
        out->size = w.room.size;
    return st;
}

typedef struct {
    fx_cursor rest;
    fx_dtype dtype;
    size_t count;
    bool modelled;
    fx_trellis trellis;
    fx_lifts lifts;
    fx_scratch *scratch;
    fx_error *err;
} reader;

static fx_grid take_grid(fx_cursor *rest, unsigned flags)
{
    fx_grid grid = {.dithered = flags & HAS_DITHER};
    grid.step = fx_float_from_bits((uint32_t)fx_take_number(rest, 4));
    if (flags & HAS_CENTRE)
        grid.centre = (int32_t)fx_take_number(rest, 3) - FX_INDEX_LIMIT;
    if (flags & HAS_DITHER)
        grid.dither_key = (uint32_t)fx_take_number(rest, 4);
    for (size_t i = 0; (flags & HAS_PULLS) && i < FX_COUNT(grid.pulls); i++)
        grid.pulls[i] = (float)fx_take_number(rest, 1) / FX_PULL_PARTS - 0.5F;
    return grid;
}

static bool take_classes(fx_cursor *rest, fx_axis *axis, bool used)
{
    axis->used = used;
    return !used || fx_entropy_decode_bytes(rest, axis->classes, axis->length);
}

static fx_status take_contexts(reader *r, unsigned flags, fx_entropy_layout *layout)
{
    size_t row_length = fx_take_number(&r->rest, 2), first_column = fx_take_number(&r->rest, 2);
    fx_window window = {.lowest = fx_take_number(&r->rest, 1)};
    window.size = fx_take_number(&r->rest, 1);
    if (first_column >= row_length || window.size == 0 || window.size > FX_MAX_CONTEXTS)
        return fx_reject(r->err, "its quantizer header is malformed");

    fx_scales scales;
    uint8_t *contexts = fx_scratch_push(r->scratch, r->count);
    if (!contexts || !fx_scales_init(&scales, r->count, row_length, first_column, r->scratch))
        return fx_out_of_memory(r->err);
    if (!take_classes(&r->rest, &scales.rows, flags & HAS_ROWS) ||
        !take_classes(&r->rest, &scales.columns, flags & HAS_COLUMNS))
        return fx_reject(r->err, "the scales of its rows and columns are malformed");
    fx_assign_contexts(contexts, &scales, window);
    layout->contexts = contexts;
    layout->tables = window.size;
    return FX_OK;
}

static bool take_lifts_of(fx_cursor *rest, fx_axis *axis, bool used)
{
    bool is_sound = take_classes(rest, axis, used);
    for (size_t i = 0; is_sound && i < axis->length; i++)
        is_sound = axis->classes[i] <= FX_LIFT_OF_ZEROS;
    return is_sound;
}

static fx_status take_lifts(reader *r)
{
    uint64_t flags = fx_take_number(&r->rest, 1);
    size_t row_length = fx_take_number(&r->rest, 3), first_column = fx_take_number(&r->rest, 3);
    if (flags & ~(uint64_t)(HAS_ROWS | HAS_COLUMNS) || first_column >= row_length ||
        row_length > r->count)
        return fx_reject(r->err, "its quantizer header is malformed");
    if (!fx_scales_init(&r->lifts, r->count, row_length, first_column, r->scratch))
        return fx_out_of_memory(r->err);
    if (!take_lifts_of(&r->rest, &r->lifts.rows, flags & HAS_ROWS) ||
        !take_lifts_of(&r->rest, &r->lifts.columns, flags & HAS_COLUMNS))
        return fx_reject(r->err, "the lifts of its rows and columns are malformed");
    return FX_OK;
}

/* Leaves the reader at the escaped values as they are, with nothing after them. */
static fx_status expand_escapes(reader *r, const int32_t *levels)
{
    size_t size = 0;
    for (size_t i = 0; i < r->count; i++)
        size += levels[i] == FX_ESCAPE;
    size *= fx_dtype_size(r->dtype);
    if (size == 0)
        return FX_OK;
    fx_room values = {fx_scratch_push(r->scratch, size), 0, size};
    if (!values.data)
        return fx_out_of_memory(r->err);
    FX_TRY(
        fx_lossless_decode(fx_take(&r->rest, r->rest.left), r->dtype, &values, r->scratch, r->err));
    r->rest = fx_cursor_over((fx_span){values.data, size});
    return FX_OK;
}

static fx_status take_escapes(reader *r, const int32_t *levels, uint8_t *values)
{
    size_t width = fx_dtype_size(r->dtype);
    if (r->modelled)
        FX_TRY(expand_escapes(r, levels));
    for (size_t i = 0; i < r->count; i++)
        if (levels[i] == FX_ESCAPE)
            fx_store_value(values + i * width, fx_take_number(&r->rest, width), width);
    return FX_OK;
}

static fx_status take_levels(reader *r, fx_entropy_layout layout, int32_t *levels, bool *may_escape)
{
    layout.tables *= r->trellis == FX_TRELLIS_SPLIT ? 2 : 1;
    fx_index_decoder d = {.stored = &r->rest};
    d.slots = fx_scratch_push(r->scratch, layout.tables * FX_RANS_SLOTS * sizeof *d.slots);
    if (!d.slots)
        return fx_out_of_memory(r->err);
    bool has_begun = fx_index_decoder_begin(&d, layout, r->count);
    if (has_begun && r->trellis)
        fx_trellis_decode(r->trellis, &d, layout.contexts, levels, r->count);
    else if (has_begun)
        fx_index_decoder_take(&d, layout.contexts, levels, r->count);
    *may_escape = d.may_escape;
    return has_begun && fx_index_decoder_end(&d)
               ? FX_OK
               : fx_reject(r->err, "its quantized data is malformed");
}

static fx_status take_values(reader *r, unsigned flags, const void *base, int32_t *levels,
                             uint8_t *values)
{
    fx_grid grid = take_grid(&r->rest, flags);
    fx_entropy_layout layout = {.lanes = r->modelled ? (size_t)1 << (flags >> LANES_SHIFT) : 0,
                                .tables = 1};
    if (!(grid.step > 0 && isfinite(grid.step)) || layout.lanes > FX_RANS_MAX_LANES)
        return fx_reject(r->err, "its quantizer header is malformed");
    if (flags & (HAS_ROWS | HAS_COLUMNS))
        FX_TRY(take_contexts(r, flags, &layout));

    bool may_escape = false;
    FX_TRY(take_levels(r, layout, levels, &may_escape));
    fx_grid_restore(&grid, &r->lifts, levels, 0, r->count, r->dtype, base, values);
    return may_escape ? take_escapes(r, levels, values) : FX_OK;
}

fx_status fx_grid_read(const fx_coding *coding, fx_span stored, fx_room *out, fx_error *err)
{
    fx_dtype dtype = coding->tensor->dtype;
    reader r = {fx_cursor_over(stored), dtype, out->capacity / fx_dtype_size(dtype),
                .scratch = coding->scratch, .err = err};
    uint64_t form = fx_take_number(&r.rest, 1);
    bool is_lifted = form == FX_FORM_LIFTED && coding->version >= 2;
    if (is_lifted) {
        FX_TRY(take_lifts(&r));
        form = fx_take_number(&r.rest, 1);
    }
    if (form > (coding->version < 2 ? FX_FORM_DITHERED : FX_FORM_SPLIT_TRELLIS) ||
        (is_lifted && form < FX_FORM_MODELLED) || !fx_can_quantize(dtype))
        return fx_reject(err, "its quantizer header is malformed");
    int32_t *levels = fx_scratch_push(r.scratch, r.count * sizeof *levels);
    if (!levels)
        return fx_out_of_memory(err);

    const uint8_t *modelled = memchr(modelled_forms, (int)form, sizeof modelled_forms);
    r.modelled = modelled;
    r.trellis = modelled ? (fx_trellis)(modelled - modelled_forms) : FX_NO_TRELLIS;
    if (form == FX_FORM_ZERO) {
        memset(levels, 0, r.count * sizeof *levels);
        fx_grid_restore(&(fx_grid){.step = 1}, &r.lifts, levels, 0, r.count, dtype, coding->base,
                        out->data);
    } else {
        unsigned flags = r.modelled ? (unsigned)fx_take_number(&r.rest, 1)
                                    : HAS_CENTRE | (form == FX_FORM_DITHERED ? HAS_DITHER : 0);
        FX_TRY(take_values(&r, flags, coding->base, levels, out->data));
    }
    out->size = out->capacity;
    return fx_cursor_done(&r.rest) ? FX_OK : fx_reject(err, "its exact values do not add up");
}
