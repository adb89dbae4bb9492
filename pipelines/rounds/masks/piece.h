/* A piece is a few chunks of one tensor, which become words together. This is what the files of
 * the arithmetic share. */
#ifndef FX_PIPELINES_ROUNDS_MASKS_PIECE_H
#define FX_PIPELINES_ROUNDS_MASKS_PIECE_H

#include "core/matrix/matrix.h"
#include "pipelines/rounds/masks/map.h"

/* Only the last three learn their steps from the last round, and may turn into each other. */
typedef enum {
    FX_PIECE_OPAQUE, /* No words: it must stay as it is. */
    FX_PIECE_WIDE,   /* A word of 64 bits for each value. */
    FX_PIECE_IDLE,   /* No site owed anything last time, so it only tells whether one does now. */
    FX_PIECE_DENSE,  /* A word for each value. */
    FX_PIECE_PROJECTED, /* Words for its part along a basis, and for a sketch of the rest. */
} fx_piece_kind;

/* The two groups of a piece's words. The sketch only steers the next basis. */
enum { FX_SENT, FX_SKETCH, FX_GROUPS };

typedef struct {
    size_t count;
    double step;
    float level; /* The root mean square that a site's values are expected to have. */
} fx_word_group;

typedef struct fx_piece {
    const fx_tensor *tensor; /* The base's. */
    uint64_t first_chunk, chunks;
    size_t count; /* Of real values. */
    /* As a matrix, it has `lead` zeros before its values, and more to fill the last row. */
    size_t rows, columns, lead;

    fx_piece_kind kind;
    const struct fx_piece *twin; /* Optional: it is idle, and has this earlier one's update. */
    unsigned width;
    fx_word_group groups[FX_GROUPS];
    size_t rank, probes; /* The columns of the basis, and of the sketch. */
    const uint8_t *basis;
    size_t first_run, tally_run; /* The runs between them have FX_CHUNK_VALUES words at most. */
} fx_piece;

/* The first run has the weight and its check. A piece's tally has the mean square of each group in
 * two limbs, and then the check of all the piece's words. */
enum { FX_WEIGHT_WORDS = 2, FX_LIMBS = 2, FX_TALLY_MAX_WORDS = FX_GROUPS * FX_LIMBS + 1 };
enum { FX_LIMB_BITS = 57 }; /* So many bits from each of 64 sites sum to no negative word. */
#define FX_WEIGHT_STEP 0x1p-24
#define FX_SQUARE_STEP 0x1p-64
#define FX_LEAST_LEVEL 0x1p-40F
#define FX_MOST_LEVEL 0x1p40F

static inline bool fx_piece_adapts(const fx_piece *piece)
{
    return piece->kind >= FX_PIECE_IDLE;
}

static inline size_t fx_piece_words(const fx_piece *piece)
{
    return piece->groups[FX_SENT].count + piece->groups[FX_SKETCH].count;
}

/* How many groups its tally speaks of. */
static inline size_t fx_piece_squares(const fx_piece *piece)
{
    return piece->kind == FX_PIECE_PROJECTED ? FX_GROUPS : fx_piece_adapts(piece);
}

static inline size_t fx_piece_short_side(const fx_piece *piece)
{
    return FX_MIN(piece->rows, piece->columns);
}

static inline size_t fx_piece_long_side(const fx_piece *piece)
{
    return FX_MAX(piece->rows, piece->columns);
}

/* The check is linear in the signed words, so the sites' checks sum to that of the sum, unless
 * that wrapped or was damaged. It starts as zero. */
static inline uint64_t fx_check_word(uint64_t check, uint64_t word)
{
    return (check + word) * 0x9e3779b97f4a7c15U;
}

/* map.c. A map is laid out, given its pieces' levels unless it is a first, and then planned. */
fx_status fx_map_lay_out(fx_map *map, const fx_model *base, const fx_map_terms *terms,
                         fx_error *err);
fx_status fx_map_plan(fx_map *map, fx_error *err);
/* The greatest magnitude of one site's word: an equal share of the range. */
uint64_t fx_map_top(const fx_map *map, unsigned width);
/* The level at which a piece's words are all at the top. An idle piece has none. */
double fx_piece_reach(const fx_map *map, const fx_piece *piece);

/* stored_map.c. The text of a planned map whose pieces have their bases. */
fx_status fx_map_store(const fx_map *map, fx_buf *text, fx_error *err);

/* basis.c. All these leave buffers on the scratch. */

/* Views the piece's rows with its short side first. */
fx_matrix fx_piece_matrix(const fx_piece *piece, const float *cells);
/* Zeroes the cells around its values. */
void fx_piece_pad(const fx_piece *piece, float *cells);
size_t fx_basis_size(const fx_piece *piece);
/* Its short side by its rank. The columns are only roughly orthonormal. */
fx_status fx_basis_load(fx_matrix *basis, const fx_piece *piece, fx_scratch *scratch,
                        fx_error *err);
/* Adds the product of the basis and `sent` to `rows`, the piece's rows from `first_row` on. */
fx_status fx_basis_expand(fx_matrix rows, size_t first_row, const fx_piece *piece, fx_matrix basis,
                          const float *sent, fx_scratch *scratch, fx_error *err);
/* sketch = a times random signs, which are the same for all in a round. */
fx_status fx_sketch(fx_matrix sketch, fx_matrix a, const fx_map *map, fx_scratch *scratch,
                    fx_error *err);
/* Fills the fx_basis_size bytes of `next`, the piece in the next map, from this round's sums. */
fx_status fx_basis_choose(uint8_t *basis, const fx_piece *next, const fx_map *map,
                          const fx_piece *piece, const float *sums, fx_scratch *scratch,
                          fx_error *err);

#endif
