/* Turns each piece of a site's update into words, through the pool. */
#include "pipelines/rounds/masks/words.h"

#include <math.h>

#include "core/base/pool.h"
#include "core/kernels/kernels.h"
#include "core/model/cast.h"
#include "core/model/ties.h"
#include "pipelines/rounds/masks/piece.h"

static const double least_weight = 0x1p-10, most_weight = 1e9;
/* Its square is the most that two limbs hold. */
static const float most_owed = 0x1p25F;

enum { MODEL, BASE, RESIDUAL, SOURCES };

typedef struct {
    fx_buf values[SOURCES];
    fx_buf cells; /* Floats: what the piece owes, and in the end what it still does. */
    fx_buf bytes;
} slot;

typedef struct {
    const fx_words_request *request;
    const fx_map *map;
    double weight;
    fx_reader *readers[SOURCES];
} site;

/* One piece on its way out, a run at a time. */
typedef struct {
    const site *site;
    const fx_piece *piece;
    fx_buf *bytes;
    fx_scratch *scratch;
    uint64_t *words, check;
    size_t run, filled;
    uint64_t tally[FX_TALLY_MAX_WORDS];
} outflow;

static const fx_tensor *own_tensor(const site *s, const fx_piece *piece)
{
    return fx_model_find(s->request->model, piece->tensor->name);
}

static fx_status check_tensors(const fx_model *model, const fx_model *base, fx_error *err)
{
    const char *hint = "under masks, every site sends the whole model, trained from the base";
    for (const fx_tensor *t = base->tensors; t < base->tensors + base->count; t++) {
        const fx_tensor *own = fx_model_find(model, t->name);
        if (!own)
            return fx_fail_with_hint(err, FX_ERR_DATA, hint, "it lacks the base's tensor '%s'",
                                     t->name);
        bool may_differ = t->role != FX_ROLE_OPAQUE && !fx_dtype_is_complex(t->dtype) &&
                          !fx_dtype_is_complex(own->dtype);
        if (!fx_tensor_same_shape(own, t) || (own->dtype != t->dtype && !may_differ))
            return fx_fail_with_hint(err, FX_ERR_DATA, hint,
                                     "tensor '%s' is %s %s, but %s %s in the base", t->name,
                                     fx_dtype_name(own->dtype), fx_tensor_shape_label(own).text,
                                     fx_dtype_name(t->dtype), fx_tensor_shape_label(t).text);
    }
    if (model->count != base->count)
        return fx_fail_with_hint(err, FX_ERR_DATA, hint, "it has %zu tensors, and the base has %zu",
                                 model->count, base->count);
    return FX_OK;
}

static fx_status check_twins(const site *s, fx_error *err)
{
    for (const fx_piece *p = s->map->pieces; p < s->map->pieces + s->map->piece_count; p++) {
        bool same = true;
        if (p->twin && p->first_chunk == 0)
            FX_TRY(fx_tensors_equal(s->request->model, own_tensor(s, p), own_tensor(s, p->twin),
                                    &same, &(fx_context){.threads = 1}, err));
        if (!same)
            return fx_fail_with_hint(
                err, FX_ERR_DATA,
                "tie them before training, or start a new run from an untied model",
                "tensor '%s' is tied to '%s' in this run, and differs from it here",
                p->tensor->name, p->twin->tensor->name);
    }
    return FX_OK;
}

static fx_status read_piece(fx_reader **reader, const fx_model *model, const fx_tensor *tensor,
                            const fx_piece *piece, fx_buf *values, fx_scratch *scratch,
                            fx_error *err)
{
    if (piece->first_chunk == 0) {
        fx_reader_free(*reader);
        FX_TRY(fx_reader_new(reader, model, tensor, err));
    }
    for (uint64_t i = piece->first_chunk; i < piece->first_chunk + piece->chunks; i++) {
        uint8_t *room = fx_buf_room(values, fx_chunk_size(tensor, i));
        FX_TRY(room ? fx_reader_read(*reader, i, room, scratch, err) : fx_out_of_memory(err));
        values->size += fx_chunk_size(tensor, i);
    }
    return FX_OK;
}

/* A piece with wide words is as good as exact, so it carries nothing over. */
static fx_status start(void *user, uint64_t job, void *memory, fx_scratch *scratch, fx_error *err)
{
    site *s = user;
    slot *own = memory;
    const fx_piece *piece = &s->map->pieces[job];
    const fx_model *models[SOURCES] = {s->request->model, s->map->base, s->request->residual};
    const fx_tensor *tensors[SOURCES] = {own_tensor(s, piece), piece->tensor};
    if (models[RESIDUAL] && fx_piece_adapts(piece))
        tensors[RESIDUAL] = fx_model_find(models[RESIDUAL], piece->tensor->name);
    if (tensors[RESIDUAL] && (tensors[RESIDUAL]->dtype != FX_F32 ||
                              !fx_tensor_same_shape(tensors[RESIDUAL], piece->tensor)))
        return fx_reject(err, "the residual does not fit tensor '%s'", piece->tensor->name);
    for (size_t i = 0; i < SOURCES; i++) {
        own->values[i].size = 0;
        if (tensors[i])
            FX_TRY(read_piece(&s->readers[i], models[i], tensors[i], piece, &own->values[i],
                              scratch, err));
    }
    return FX_OK;
}

/* The weight times the update, plus the residual. An infinity that stays is no change. */
static void find_owed(float *owed, const site *s, const fx_piece *piece, const slot *own)
{
    fx_blocks trained = {own->values[MODEL].data, fx_real_dtype(own_tensor(s, piece)->dtype),
                         piece->count};
    fx_blocks base = {own->values[BASE].data, fx_real_dtype(piece->tensor->dtype), piece->count};
    const float *residual = (const float *)own->values[RESIDUAL].data;
    bool carries = own->values[RESIDUAL].size;
    double now[FX_BLOCK], before[FX_BLOCK], weight = s->weight;
    for (size_t done = 0, count; (count = fx_blocks_next(&trained, now)); done += count) {
        fx_blocks_next(&base, before);
        for (size_t i = 0; i < count; i++) {
            double change = now[i] - before[i];
            if (isnan(change) && now[i] == before[i])
                change = 0;
            owed[done + i] = (float)(weight * change + (carries ? residual[done + i] : 0));
        }
    }
}

/* A fixed step cannot learn of a value that it clamps, so there nothing may be out of range. */
static fx_status check_owed(const site *s, const fx_piece *piece, const float *owed, fx_error *err)
{
    double peak = fx_float_from_bits(fx_kernel()->peak(owed, piece->count)), most = most_owed;
    if (!isfinite(peak))
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "the server cannot screen a masked site: train again",
                                 "its update is not finite");
    if (s->map->is_first || !fx_piece_adapts(piece))
        most = (double)fx_map_top(s->map, piece->width) * piece->groups[FX_SENT].step;
    if (peak > most)
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            "unless training diverged, divide every site's weight by the same number",
            "a change of %.3g times the weight %g is more than the %.3g that its words hold",
            peak / s->weight, s->weight, most);
    return FX_OK;
}

static fx_status mask_run(const site *s, size_t run, uint64_t *words, fx_buf *bytes,
                          fx_scratch *scratch, fx_error *err)
{
    size_t size = fx_word_run_size(&s->map->runs[run]);
    uint8_t *room = fx_buf_room(bytes, size);
    if (!room)
        return fx_out_of_memory(err);
    bytes->size += size;
    fx_scratch_level mark = fx_scratch_mark(scratch);
    fx_status st = s->request->mask(s->request->user, run, words, room, scratch, err);
    fx_scratch_rewind(scratch, mark);
    return st;
}

/* It is rounded up, so that only a piece of zeros goes idle. */
static void tally_square(outflow *out, size_t group, const float *values, size_t count)
{
    double sums[4] = {0};
    for (size_t i = 0; i < count; i++)
        sums[i % 4] += (double)values[i] * values[i];
    double limb = (double)(1ULL << FX_LIMB_BITS);
    double mean = (sums[0] + sums[1] + sums[2] + sums[3]) / (double)count;
    double steps = fmin(ceil(mean / FX_SQUARE_STEP), limb * limb), high = floor(steps / limb);
    out->tally[group * FX_LIMBS] = (uint64_t)(steps - high * limb);
    out->tally[group * FX_LIMBS + 1] = (uint64_t)high;
}

/* Leaves in `values` what the words do not say. */
static uint64_t round_values(uint64_t *words, float *values, size_t count, double step, double top,
                             uint64_t check)
{
    double per_step = 1 / step;
    for (size_t i = 0; i < count; i++) {
        double steps = values[i] * per_step;
        steps = steps < top ? steps : top;
        int64_t word = llrint(steps > -top ? steps : -top);
        values[i] = (float)(values[i] - (double)word * step);
        words[i] = (uint64_t)word;
        check = fx_check_word(check, words[i]);
    }
    return check;
}

static fx_status send_group(outflow *out, size_t group, float *values, fx_error *err)
{
    const fx_map *map = out->site->map;
    const fx_word_group *g = &out->piece->groups[group];
    double top = (double)fx_map_top(map, out->piece->width);
    for (size_t done = 0, count; done < g->count; done += count) {
        count = FX_MIN(g->count - done, map->runs[out->run].count - out->filled);
        out->check =
            round_values(out->words + out->filled, values + done, count, g->step, top, out->check);
        out->filled += count;
        if (out->filled == map->runs[out->run].count) {
            out->filled = 0;
            FX_TRY(mask_run(out->site, out->run++, out->words, out->bytes, out->scratch, err));
        }
    }
    return FX_OK;
}

static fx_status send_projected(outflow *out, float *cells, fx_error *err)
{
    const fx_piece *piece = out->piece;
    fx_scratch *scratch = out->scratch;
    size_t count = piece->groups[FX_SENT].count, sketched = piece->groups[FX_SKETCH].count;
    float *along = fx_scratch_push(scratch, (2 * count + sketched) * sizeof *along);
    if (!along)
        return fx_out_of_memory(err);
    float *unsent = along + count, *sketch = unsent + count;

    fx_matrix basis, owed = fx_piece_matrix(piece, cells);
    FX_TRY(fx_basis_load(&basis, piece, scratch, err));
    FX_TRY(fx_matrix_multiply(fx_matrix_of_floats(along, piece->rank, owed.columns),
                              fx_matrix_transposed(basis), owed, scratch, err));
    tally_square(out, FX_SENT, along, count);
    memcpy(unsent, along, count * sizeof *along);
    FX_TRY(send_group(out, FX_SENT, unsent, err));

    for (size_t i = 0; i < count; i++)
        unsent[i] -= along[i]; /* Minus what was sent. */
    FX_TRY(fx_basis_expand(fx_matrix_of_floats(cells, piece->rows, piece->columns), 0, piece, basis,
                           unsent, scratch, err));
    fx_piece_pad(piece, cells);
    FX_TRY(fx_sketch(fx_matrix_of_floats(sketch, owed.rows, piece->probes), owed, out->site->map,
                     scratch, err));
    tally_square(out, FX_SKETCH, sketch, sketched);
    return send_group(out, FX_SKETCH, sketch, err);
}

static fx_status send_piece(const site *s, const fx_piece *piece, slot *own, fx_scratch *scratch,
                            fx_error *err)
{
    size_t size = FX_MAX(piece->rows * piece->columns, piece->count);
    float *cells = (float *)fx_buf_room(&own->cells, size * sizeof *cells);
    outflow out = {.site = s, .piece = piece, .bytes = &own->bytes, .scratch = scratch};
    out.run = piece->first_run;
    out.words = fx_scratch_push(scratch, s->map->runs[out.run].count * sizeof *out.words);
    if (!cells || !out.words)
        return fx_out_of_memory(err);
    if (piece->kind == FX_PIECE_OPAQUE) {
        memset(cells, 0, size * sizeof *cells);
        if (fx_span_equal(fx_buf_span(&own->values[MODEL]), fx_buf_span(&own->values[BASE])))
            return FX_OK;
        return fx_fail_with_hint(err, FX_ERR_DATA, "keep it as the base has it",
                                 "it differs from the base's, and has no values to sum");
    }

    float *owed = cells + piece->lead;
    fx_piece_pad(piece, cells);
    if (piece->twin)
        memset(owed, 0, piece->count * sizeof *owed);
    else
        find_owed(owed, s, piece, own);
    FX_TRY(check_owed(s, piece, owed, err));
    if (piece->kind == FX_PIECE_PROJECTED) {
        FX_TRY(send_projected(&out, cells, err));
    } else {
        if (fx_piece_adapts(piece))
            tally_square(&out, FX_SENT, owed, piece->count);
        FX_TRY(send_group(&out, FX_SENT, owed, err));
    }

    size_t limbs = fx_piece_squares(piece) * FX_LIMBS;
    for (size_t i = 0; i < limbs; i++)
        out.check = fx_check_word(out.check, out.tally[i]);
    out.tally[limbs] = out.check;
    return mask_run(s, piece->tally_run, out.tally, &own->bytes, scratch, err);
}

static fx_status work(void *user, uint64_t job, void *memory, fx_scratch *scratch, fx_error *err)
{
    const site *s = user;
    const fx_piece *piece = &s->map->pieces[job];
    ((slot *)memory)->bytes.size = 0;
    fx_status st = send_piece(s, piece, memory, scratch, err);
    return fx_wrap(err, st, "tensor '%s'", piece->tensor->name);
}

static fx_status finish(void *user, uint64_t job, void *memory, fx_scratch *scratch, fx_error *err)
{
    (void)scratch;
    const fx_words_request *request = ((const site *)user)->request;
    const slot *own = memory;
    const fx_piece *piece = &request->map->pieces[job];
    if (own->bytes.size)
        FX_TRY(request->emit(request->user, fx_buf_span(&own->bytes), err));
    if (!request->keep || !fx_dtype_is_float(piece->tensor->dtype))
        return FX_OK;
    const float *owed = (const float *)own->cells.data + piece->lead;
    for (uint64_t i = 0; i < piece->chunks; i++)
        FX_TRY(request->keep(request->user, owed + i * FX_CHUNK_VALUES, err));
    return FX_OK;
}

static void release_slot(void *memory)
{
    slot *own = memory;
    for (size_t i = 0; i < SOURCES; i++)
        fx_buf_release(&own->values[i]);
    fx_buf_release(&own->cells);
    fx_buf_release(&own->bytes);
}

static fx_status send_weight(const site *s, fx_error *err)
{
    uint64_t steps = (uint64_t)(s->weight / FX_WEIGHT_STEP);
    uint64_t words[FX_WEIGHT_WORDS] = {steps, fx_check_word(0, steps)};
    fx_scratch scratch = {0};
    fx_buf bytes = {0};
    fx_status st = mask_run(s, 0, words, &bytes, &scratch, err);
    if (st == FX_OK)
        st = s->request->emit(s->request->user, fx_buf_span(&bytes), err);
    fx_buf_release(&bytes);
    fx_scratch_release(&scratch);
    return st;
}

fx_status fx_words_make(const fx_words_request *request, const fx_context *ctx, fx_error *err)
{
    if (!(request->weight >= least_weight && request->weight <= most_weight))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "scale every site's weight by the same number",
                                 "a masked site's weight is from 0.001 to 1e9, and not %g",
                                 request->weight);
    site s = {.request = request,
              .map = request->map,
              .weight = rint(request->weight / FX_WEIGHT_STEP) * FX_WEIGHT_STEP};
    fx_jobs jobs = {.count = s.map->piece_count,
                    .slot_size = sizeof(slot),
                    .start = start,
                    .work = work,
                    .finish = finish,
                    .release_slot = release_slot,
                    .user = &s};
    FX_TRY(check_tensors(request->model, s.map->base, err));
    FX_TRY(check_twins(&s, err));
    FX_TRY(send_weight(&s, err));
    fx_status st = fx_pool_run(&jobs, ctx->threads, err);
    for (size_t i = 0; i < SOURCES; i++)
        fx_reader_free(s.readers[i]);
    return st;
}
