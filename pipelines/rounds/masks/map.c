/* Cuts a base into pieces, and shares out the bits among them. */
#include <math.h>

#include "core/model/cast.h"
#include "pipelines/rounds/masks/piece.h"

enum {
    PIECE_CHUNKS = 4,    /* Larger matrices have better bases, but cost more for each value. */
    FEWEST_VALUES = 16,  /* The squares of fewer would say too much about the sites' values. */
    SMALL_PIECE = 2048,  /* Below this it is a bias or the like: cheap, and slow to mend. */
    LEAST_SIDE = 8,      /* A thinner matrix has no directions to choose from. */
    MOST_RANK = 256,     /* For the SVD. */
    MOST_WIDTH = 32,     /* After the first round. */
    FIRST_WIDTH = 38,    /* For one site. With the step below, weight times update may be 2^18. */
    WRAPPING_BYTES = 512 /* Left for the upload's header and container, with 16 for each site. */
};
static const double first_step = 0x1p-19, wide_step = 0x1p-24;

/* The split of the axes that is nearest to a square, which suits the kernels of any framework. */
static uint64_t columns_of(const fx_tensor *tensor)
{
    uint64_t best = 1, best_side = 0, columns = 1;
    for (size_t axis = tensor->rank; axis--;) {
        columns *= tensor->shape[axis];
        uint64_t side = FX_MIN(columns, tensor->count / columns);
        if (side > best_side) {
            best_side = side;
            best = columns;
        }
    }
    return best;
}

static void shape_piece(fx_piece *piece)
{
    piece->columns = columns_of(piece->tensor);
    piece->lead = piece->first_chunk * FX_CHUNK_VALUES % piece->columns;
    if (piece->columns < LEAST_SIDE || piece->count / piece->columns < LEAST_SIDE) {
        piece->lead = 0;
        for (piece->columns = 1; piece->columns * piece->columns < 4 * piece->count;)
            piece->columns *= 2;
    }
    piece->rows = (piece->lead + piece->count - 1) / piece->columns + 1;
}

static fx_piece cut_piece(const fx_tensor *tensor, uint64_t first_chunk, uint64_t chunks)
{
    fx_piece piece = {.tensor = tensor, .first_chunk = first_chunk, .chunks = chunks};
    piece.count = FX_MIN(chunks * FX_CHUNK_VALUES, tensor->count - first_chunk * FX_CHUNK_VALUES);
    fx_real_parts(tensor->dtype, &piece.count);
    if (tensor->role == FX_ROLE_OPAQUE || !piece.count)
        return piece;
    bool adapts = tensor->role == FX_ROLE_WEIGHT && fx_dtype_is_float(tensor->dtype) &&
                  piece.count >= FEWEST_VALUES;
    piece.kind = adapts ? FX_PIECE_DENSE : FX_PIECE_WIDE;
    if (adapts)
        shape_piece(&piece);
    return piece;
}

fx_status fx_map_lay_out(fx_map *map, const fx_model *base, const fx_map_terms *terms,
                         fx_error *err)
{
    *map = (fx_map){.base = base, .terms = *terms};
    for (size_t i = 0; i < base->count; i++)
        map->piece_count += (fx_tensor_chunks(&base->tensors[i]) - 1) / PIECE_CHUNKS + 1;
    fx_piece *piece = map->pieces = FX_NEW(&map->arena, fx_piece, map->piece_count);
    if (!piece)
        return fx_out_of_memory(err);
    for (const fx_tensor *t = base->tensors; t < base->tensors + base->count; t++) {
        uint64_t chunks = fx_tensor_chunks(t), pieces = (chunks - 1) / PIECE_CHUNKS + 1;
        for (uint64_t i = 0; i < pieces; i++) {
            uint64_t first = i * chunks / pieces;
            *piece++ = cut_piece(t, first, (i + 1) * chunks / pieces - first);
        }
    }
    return FX_OK;
}

uint64_t fx_map_top(const fx_map *map, unsigned width)
{
    return width == 64 ? 1ULL << FX_LIMB_BITS : ((1ULL << width) - 1) / 2 / map->terms.sites;
}

/* What the sum of the sites' words needs beyond one of them. */
static unsigned carry_bits(const fx_map *map)
{
    unsigned bits = 0;
    while (1U << bits < map->terms.sites)
        bits++;
    return bits;
}

static unsigned least_width(const fx_map *map)
{
    return carry_bits(map) + 3;
}

/* Each further bit goes half to a finer step, and half to room for values beyond the level. */
static double steps_share(const fx_map *map, unsigned width)
{
    return 1.3 / sqrt((double)fx_map_top(map, width) + 0.5);
}

double fx_piece_reach(const fx_map *map, const fx_piece *piece)
{
    if (!piece->width)
        return 0;
    return piece->groups[FX_SENT].level * steps_share(map, piece->width) *
           (double)fx_map_top(map, piece->width);
}

static void set_steps(const fx_map *map, fx_piece *piece)
{
    double share = steps_share(map, piece->width);
    for (fx_word_group *group = piece->groups; group < piece->groups + FX_GROUPS; group++)
        group->step = group->level * share;
}

static void make_dense(const fx_map *map, fx_piece *piece, unsigned width)
{
    piece->width = FX_MIN(width, MOST_WIDTH);
    piece->groups[FX_SENT].count = piece->count;
    set_steps(map, piece);
}

/* On entry its levels are for each cell of the matrix. Along the basis, the same squares lie in
 * fewer words, and each word of the sketch sums a long side. */
static void make_projected(const fx_map *map, fx_piece *piece, double bits)
{
    size_t across = fx_piece_short_side(piece), along = fx_piece_long_side(piece);
    size_t probes_per_rank = along >= 8 * across ? 2 : 1;
    piece->kind = FX_PIECE_PROJECTED;
    piece->width = least_width(map);
    double rank = bits / (double)(piece->width * (along + probes_per_rank * across));
    piece->rank = (size_t)fmax(1, fmin(rank, (double)FX_MIN(across, MOST_RANK)));
    piece->probes = FX_MIN(piece->rank * probes_per_rank, FX_MIN(across, MOST_RANK));
    piece->groups[FX_SENT].count = piece->rank * along;
    piece->groups[FX_SKETCH].count = across * piece->probes;
    set_steps(map, piece);
    piece->groups[FX_SENT].step *= sqrt((double)across / (double)piece->rank);
    piece->groups[FX_SKETCH].step *= sqrt((double)along);
}

static size_t tally_words(const fx_piece *piece)
{
    return piece->kind == FX_PIECE_OPAQUE ? 0 : fx_piece_squares(piece) * FX_LIMBS + 1;
}

static size_t bits_of(const fx_piece *piece)
{
    return (fx_piece_words(piece) * piece->width + 7) / 8 * 8 + tally_words(piece) * 64;
}

/* Returns false for a piece that takes its share of the bits that the others leave. */
static bool plan_fixed(const fx_map *map, fx_piece *piece)
{
    fx_word_group *sent = &piece->groups[FX_SENT];
    if (piece->kind == FX_PIECE_OPAQUE)
        return true;
    if (piece->kind == FX_PIECE_WIDE || map->is_first) {
        bool is_wide = piece->kind == FX_PIECE_WIDE;
        piece->width = is_wide ? 64 : FIRST_WIDTH + carry_bits(map);
        *sent = (fx_word_group){.count = piece->count, .step = is_wide ? wide_step : first_step};
    } else if (sent->level == 0) {
        piece->kind = FX_PIECE_IDLE;
    } else if (piece->count < SMALL_PIECE) {
        make_dense(map, piece, FX_MAX(least_width(map) + 2, (unsigned)map->terms.bits));
    } else {
        return false;
    }
    return true;
}

/* The large pieces get `bits` in all, at one rate. What one cannot use goes to those after it. */
static void share_out(fx_map *map, double bits, double values)
{
    double rate = bits / values, spare = 0;
    if (rate >= least_width(map))
        spare = bits - floor(rate) * values;
    for (fx_piece *piece = map->pieces; piece < map->pieces + map->piece_count; piece++) {
        if (piece->kind != FX_PIECE_DENSE || piece->width)
            continue;
        double count = (double)piece->count;
        if (rate >= least_width(map)) {
            bool is_wider = spare >= count;
            spare -= is_wider * count;
            make_dense(map, piece, (unsigned)fmin(rate, MOST_WIDTH) + is_wider);
        } else {
            spare += rate * count;
            make_projected(map, piece, spare);
            spare -= (double)(fx_piece_words(piece) * piece->width);
        }
    }
}

static void add_run(fx_map *map, size_t count, unsigned width)
{
    fx_word_run *run = &map->runs[map->run_count++];
    *run = (fx_word_run){count, width, map->size};
    map->size += fx_word_run_size(run);
}

static fx_status list_runs(fx_map *map, fx_error *err)
{
    size_t most = 1;
    for (size_t i = 0; i < map->piece_count; i++)
        most += fx_piece_words(&map->pieces[i]) / FX_CHUNK_VALUES + 2;
    map->runs = FX_NEW(&map->arena, fx_word_run, most);
    if (!map->runs)
        return fx_out_of_memory(err);
    add_run(map, FX_WEIGHT_WORDS, 64);
    for (fx_piece *piece = map->pieces; piece < map->pieces + map->piece_count; piece++) {
        piece->first_run = map->run_count;
        for (size_t done = 0; done < fx_piece_words(piece); done += FX_CHUNK_VALUES)
            add_run(map, FX_MIN(fx_piece_words(piece) - done, FX_CHUNK_VALUES), piece->width);
        piece->tally_run = map->run_count;
        add_run(map, tally_words(piece), 64);
    }
    return FX_OK;
}

/* Where the others take most of the bits, the upload grows rather than starve the large pieces, or
 * take the word for each value from a user who asked for more than that needs. */
static double least_rate(const fx_map *map)
{
    double bits = map->terms.bits;
    return fmax(bits / 2, bits > least_width(map) ? least_width(map) : 0);
}

fx_status fx_map_plan(fx_map *map, fx_error *err)
{
    double bits = map->terms.bits * (double)fx_model_values(map->base), large_values = 0;
    bits -= 8 * (WRAPPING_BYTES + 16.0 * map->terms.sites);
    for (fx_piece *piece = map->pieces; piece < map->pieces + map->piece_count; piece++) {
        if (plan_fixed(map, piece)) {
            bits -=
                (double)bits_of(piece) + (piece->twin ? map->terms.bits * (double)piece->count : 0);
        } else {
            bits -= 64 * FX_TALLY_MAX_WORDS + 8;
            large_values += (double)piece->count;
        }
    }
    if (large_values > 0)
        share_out(map, fmax(bits, least_rate(map) * large_values), large_values);
    return list_runs(map, err);
}

void fx_map_release(fx_map *map)
{
    fx_arena_release(&map->arena);
}
