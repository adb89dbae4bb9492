/* Checks the summed words, learns the next map from them, and shows them as a model. */
#include "pipelines/rounds/masks/mean.h"

#include <math.h>

#include "core/base/pool.h"
#include "core/model/cast.h"
#include "core/model/ties.h"
#include "core/model/view.h"
#include "pipelines/rounds/masks/piece.h"

typedef struct {
    const fx_map *map;
    fx_summed_words words;
    double weight;
} summed;

static fx_status reject_sum(fx_error *err)
{
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "masks hide which upload is wrong: have every site send its own again",
                             "the sum of the uploads fails its check");
}

/* Gives the words as the signed numbers that they are. */
static fx_status read_run(const summed *sum, size_t run, uint64_t *words, fx_scratch *scratch,
                          fx_error *err)
{
    fx_scratch_level mark = fx_scratch_mark(scratch);
    fx_status st = sum->words.read(sum->words.user, run, words, scratch, err);
    fx_scratch_rewind(scratch, mark);
    uint64_t sign = 1ULL << (sum->map->runs[run].width - 1);
    for (size_t i = 0, count = sum->map->runs[run].count; st == FX_OK && i < count; i++)
        words[i] = ((words[i] & (2 * sign - 1)) ^ sign) - sign;
    return st;
}

/* Reads `count` of a piece's words from `first` on, where a run starts, as the sums that they stand
 * for. `check` follows the words of those runs. */
static fx_status read_sums(const summed *sum, const fx_piece *piece, size_t first, size_t count,
                           float *sums, uint64_t *check, fx_scratch *scratch, fx_error *err)
{
    size_t run = piece->first_run + first / FX_CHUNK_VALUES, sent = piece->groups[FX_SENT].count;
    uint64_t *words = fx_scratch_push(scratch, sum->map->runs[run].count * sizeof *words);
    if (!words)
        return fx_out_of_memory(err);
    for (size_t done = 0; done < count; done += FX_CHUNK_VALUES) {
        FX_TRY(read_run(sum, run++, words, scratch, err));
        uint64_t running = *check;
        for (size_t i = 0, end = FX_MIN(count - done, FX_CHUNK_VALUES); i < end; i++) {
            double step = piece->groups[first + done + i < sent ? FX_SENT : FX_SKETCH].step;
            sums[done + i] = (float)((double)(int64_t)words[i] * step);
            running = fx_check_word(running, words[i]);
        }
        *check = running;
    }
    return FX_OK;
}

/* The next map. */

typedef struct {
    const summed *sum;
    fx_map next;
    uint64_t *checks; /* For each piece. */
} learning;

/* A level keeps the top half of a float. */
static float level_of(double square)
{
    float level = fmaxf(FX_LEAST_LEVEL, fminf((float)sqrt(square), FX_MOST_LEVEL));
    return fx_float_from_bits(fx_float_bits(level) >> 16 << 16);
}

static double mean_square(const fx_map *map, const uint64_t *limbs)
{
    double steps = (double)limbs[0] + (double)limbs[1] * (double)(1ULL << FX_LIMB_BITS);
    return steps * FX_SQUARE_STEP / map->terms.sites;
}

/* The next basis is at least as good as a random one, and no basis takes everything. */
static void learn_levels(fx_piece *next, const fx_map *map, const fx_piece *piece,
                         const uint64_t *tally)
{
    double sent = mean_square(map, tally), rest = sent / 2;
    if (piece->kind == FX_PIECE_PROJECTED) {
        double share = (double)piece->rank / (double)fx_piece_short_side(piece);
        rest = mean_square(map, tally + FX_LIMBS) / (double)fx_piece_long_side(piece);
        sent = fmax(sent, rest) * share;
        rest = fmax(rest, sent / 64);
    }
    next->groups[FX_SENT].level = sent > 0 ? level_of(sent) : 0;
    next->groups[FX_SKETCH].level = sent > 0 ? level_of(rest) : 0;
}

static fx_status read_levels(void *user, uint64_t job, void *slot, fx_scratch *scratch,
                             fx_error *err)
{
    (void)slot;
    learning *l = user;
    const fx_piece *piece = &l->sum->map->pieces[job];
    uint64_t tally[FX_TALLY_MAX_WORDS];
    if (!fx_piece_adapts(piece))
        return FX_OK;
    FX_TRY(read_run(l->sum, piece->tally_run, tally, scratch, err));
    learn_levels(&l->next.pieces[job], l->sum->map, piece, tally);
    l->checks[job] = tally[fx_piece_squares(piece) * FX_LIMBS];
    return FX_OK;
}

/* Pieces `start` to `end` are a tensor's. The same checks show that the sites trained it tied. */
static bool sums_agree(const learning *l, size_t start, size_t end, size_t first)
{
    const fx_piece *pieces = l->sum->map->pieces;
    for (size_t i = start; i < end; i++, first++)
        if (!fx_piece_adapts(&pieces[i]) || !fx_piece_adapts(&pieces[first]) ||
            l->checks[i] != l->checks[first])
            return false;
    return true;
}

/* The map states the ties, since a site's copy of the base may not. */
static fx_status learn_twins(learning *l, fx_error *err)
{
    const fx_map *map = l->sum->map;
    size_t *twins, *starts = FX_NEW(&l->next.arena, size_t, map->base->count + 1);
    FX_TRY(starts ? fx_ties_find(&twins, map->base, &l->next.arena, err) : fx_out_of_memory(err));
    for (size_t i = 0; i < map->piece_count; i++)
        starts[map->pieces[i].tensor - map->base->tensors + 1] = i + 1;
    for (size_t t = 0; t < map->base->count; t++) {
        size_t first = starts[fx_first_twin(twins, t)];
        bool is_new =
            map->is_first && first != starts[t] && sums_agree(l, starts[t], starts[t + 1], first);
        for (size_t i = starts[t]; i < starts[t + 1]; i++, first++) {
            const fx_piece *known = map->pieces[i].twin;
            fx_piece *next = &l->next.pieces[i];
            if (!known && !is_new)
                continue;
            next->twin = &l->next.pieces[known ? (size_t)(known - map->pieces) : first];
            memset(next->groups, 0, sizeof next->groups);
        }
    }
    return FX_OK;
}

static fx_status check_and_choose(void *user, uint64_t job, void *slot, fx_scratch *scratch,
                                  fx_error *err)
{
    (void)slot;
    const learning *l = user;
    const fx_piece *piece = &l->sum->map->pieces[job], *next = &l->next.pieces[job];
    if (piece->kind == FX_PIECE_OPAQUE)
        return FX_OK;
    uint64_t check = 0, tally[FX_TALLY_MAX_WORDS];
    float *sums = fx_scratch_push(scratch, fx_piece_words(piece) * sizeof *sums);
    if (!sums)
        return fx_out_of_memory(err);
    FX_TRY(read_sums(l->sum, piece, 0, fx_piece_words(piece), sums, &check, scratch, err));
    FX_TRY(read_run(l->sum, piece->tally_run, tally, scratch, err));
    size_t limbs = fx_piece_squares(piece) * FX_LIMBS;
    for (size_t i = 0; i < limbs; i++)
        check = fx_check_word(check, tally[i]);
    if (check != tally[limbs]) {
        fx_status st = reject_sum(err);
        return fx_wrap(err, st, "tensor '%s'", piece->tensor->name);
    }
    if (next->kind != FX_PIECE_PROJECTED)
        return FX_OK;
    return fx_basis_choose((uint8_t *)next->basis, next, l->sum->map, piece, sums, scratch, err);
}

/* Steps follow from the last round, so a piece that thaws or leaps is mostly clamped. */
static void warn_if_outgrown(const learning *l, const fx_context *ctx)
{
    const fx_map *map = l->sum->map;
    for (size_t i = 0; !map->is_first && i < map->piece_count; i++) {
        const fx_piece *piece = &map->pieces[i];
        if (l->next.pieces[i].groups[FX_SENT].level > 2 * fx_piece_reach(map, piece)) {
            fx_warn(
                ctx,
                "tensor '%s' changed far more than in the last round, so this sum lacks most of "
                "that change; the sites send it later, so do not end the run here",
                piece->tensor->name);
            return;
        }
    }
}

static fx_status learn(learning *l, const uint8_t *origin, const fx_context *ctx, fx_error *err)
{
    const fx_map *map = l->sum->map;
    fx_map *next = &l->next;
    fx_jobs jobs = {.count = map->piece_count, .work = read_levels, .user = l};
    FX_TRY(fx_map_lay_out(next, map->base, &map->terms, err));
    memcpy(next->origin, origin, sizeof next->origin);
    if (!(l->checks = FX_NEW(&next->arena, uint64_t, map->piece_count)))
        return fx_out_of_memory(err);
    FX_TRY(fx_pool_run(&jobs, ctx->threads, err));
    FX_TRY(learn_twins(l, err));
    FX_TRY(fx_map_plan(next, err));
    for (fx_piece *piece = next->pieces; piece < next->pieces + next->piece_count; piece++)
        if (piece->kind == FX_PIECE_PROJECTED &&
            !(piece->basis = FX_NEW(&next->arena, uint8_t, fx_basis_size(piece))))
            return fx_out_of_memory(err);
    jobs.work = check_and_choose;
    FX_TRY(fx_pool_run(&jobs, ctx->threads, err));
    warn_if_outgrown(l, ctx);
    return FX_OK;
}

/* The model. */

/* Points to the summed update of `count` values from `first` on, which are one chunk. */
static fx_status read_update(const float **update, const summed *sum, const fx_piece *piece,
                             size_t first, size_t count, fx_scratch *scratch, fx_error *err)
{
    bool is_projected = piece->kind == FX_PIECE_PROJECTED;
    size_t words = is_projected ? piece->groups[FX_SENT].count : count;
    float *sums = fx_scratch_push(scratch, words * sizeof *sums);
    if (!sums)
        return fx_out_of_memory(err);
    *update = sums;
    FX_TRY(
        read_sums(sum, piece, is_projected ? 0 : first, words, sums, &(uint64_t){0}, scratch, err));
    if (!is_projected)
        return FX_OK;

    size_t row = (piece->lead + first) / piece->columns;
    size_t lead = (piece->lead + first) % piece->columns;
    size_t rows = (lead + count - 1) / piece->columns + 1;
    float *cells = fx_scratch_push(scratch, rows * piece->columns * sizeof *cells);
    if (!cells)
        return fx_out_of_memory(err);
    memset(cells, 0, rows * piece->columns * sizeof *cells);
    *update = cells + lead;
    fx_matrix basis;
    FX_TRY(fx_basis_load(&basis, piece, scratch, err));
    return fx_basis_expand(fx_matrix_of_floats(cells, rows, piece->columns), row, piece, basis,
                           sums, scratch, err);
}

static void add_update(double *values, const float *update, size_t count, const summed *sum,
                       const fx_piece *piece)
{
    const fx_tensor *tensor = piece->tensor;
    bool is_whole = fx_tensor_holds_integers(tensor);
    bool is_statistic = tensor->role == FX_ROLE_STATISTIC;
    double share = 1 / sum->weight;
    double rounding = sum->map->terms.sites * piece->groups[FX_SENT].step * share;
    for (size_t i = 0; i < count; i++) {
        double before = values[i], value = before + update[i] * share;
        /* Rounding alone must not make a variance negative. */
        if (is_statistic && before >= 0 && value < 0 && -value <= rounding + before * 0x1p-20)
            value = 0;
        if (is_whole)
            value = nearbyint(value);
        values[i] = update[i] == 0 ? before : value;
    }
}

static fx_status read_chunk(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    const summed *sum = reader->model->state;
    const fx_piece *piece = reader->tensor->detail;
    while (chunk >= piece->first_chunk + piece->chunks)
        piece++;
    piece = piece->twin ? piece->twin : piece;
    FX_TRY(fx_reader_read(reader->source, chunk, values, scratch, err));
    if (!fx_piece_words(piece))
        return FX_OK;

    size_t count = fx_chunk_values(piece->tensor, chunk);
    size_t first = (chunk - piece->first_chunk) * FX_CHUNK_VALUES;
    fx_dtype dtype = fx_real_parts(reader->tensor->dtype, &count);
    fx_real_parts(piece->tensor->dtype, &first);
    const float *update;
    FX_TRY(read_update(&update, sum, piece, first, count, scratch, err));
    for (size_t done = 0; done < count; done += FX_BLOCK) {
        double block[FX_BLOCK];
        size_t some = FX_MIN(count - done, FX_BLOCK);
        uint8_t *stored = (uint8_t *)values + done * fx_dtype_size(dtype);
        fx_cast(block, FX_F64, stored, dtype, some);
        add_update(block, update + done, some, sum, piece);
        if (!fx_cast(stored, dtype, block, FX_F64, some))
            return fx_reject(err, "the mean of tensor '%s' does not fit %s", piece->tensor->name,
                             fx_dtype_name(dtype));
    }
    return FX_OK;
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    const fx_model *model = reader->model, *base = model->owned;
    reader->read = read_chunk;
    return fx_reader_open_source(reader, &reader->source, base,
                                 &base->tensors[reader->tensor - model->tensors], err);
}

static const fx_model_class mean_class = {.open = open_reader, .is_derived = true};

static fx_status show(fx_model **shown, const summed *sum, fx_error *err)
{
    const fx_map *map = sum->map;
    FX_TRY(fx_model_new(shown, "the sum", err));
    fx_model *model = *shown;
    model->class = &mean_class;
    model->format = map->base->format;
    model->state = fx_arena_copy(&model->arena, sum, sizeof *sum);
    if (!model->state)
        return fx_out_of_memory(err);
    FX_TRY(fx_view_new(&model->owned, map->base, err));
    for (const fx_piece *piece = map->pieces; piece < map->pieces + map->piece_count; piece++) {
        if (piece->first_chunk)
            continue;
        /* The sites count an update as delivered, so a narrow float must not round it away. */
        fx_tensor *before = &model->owned->tensors[model->count];
        if (piece->kind != FX_PIECE_OPAQUE && fx_dtype_is_float(before->dtype) &&
            fx_dtype_size(before->dtype) < sizeof(float))
            before->dtype = FX_F32;
        fx_tensor tensor = *before;
        tensor.detail = piece;
        FX_TRY(fx_model_add(model, &tensor, err));
    }
    return fx_model_index_names(model, err);
}

static fx_status read_weight(summed *sum, fx_error *err)
{
    uint64_t words[FX_WEIGHT_WORDS];
    fx_scratch scratch = {0};
    fx_status st = read_run(sum, 0, words, &scratch, err);
    fx_scratch_release(&scratch);
    FX_TRY(st);
    sum->weight = (double)(int64_t)words[0] * FX_WEIGHT_STEP;
    return sum->weight > 0 && words[1] == fx_check_word(0, words[0]) ? FX_OK : reject_sum(err);
}

fx_status fx_masked_mean_init(fx_masked_mean *mean, const fx_map *map, fx_summed_words words,
                              const uint8_t origin[static FX_MAP_DIGEST], const fx_context *ctx,
                              fx_error *err)
{
    summed sum = {.map = map, .words = words};
    FX_TRY(read_weight(&sum, err));
    mean->weight = sum.weight;

    learning l = {.sum = &sum};
    fx_status st = learn(&l, origin, ctx, err);
    if (st == FX_OK)
        st = fx_map_store(&l.next, &mean->next_map, err);
    fx_map_release(&l.next);
    return st == FX_OK ? show(&mean->model, &sum, err) : st;
}

void fx_masked_mean_release(fx_masked_mean *mean)
{
    fx_model_free(mean->model);
    fx_buf_release(&mean->next_map);
}
