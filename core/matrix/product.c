/* The product, a tile at a time. A block of b stays in the second cache and a few rows of a in the
 * first. Each is copied only if the kernel cannot read it well where it lies. */
#include <assert.h>

#include "core/kernels/kernels.h"
#include "core/matrix/matrix.h"

enum {
    DEPTH = 256,      /* The rows of a block of b. */
    BLOCK_TILES = 20, /* Its width, which makes it 320 KiB. */
    FEW_ROWS = 24,    /* For so few rows of c, a copy of b would not pay. */
    STRIP_BYTES = DEPTH * FX_TILE_BYTES,
};

#define COPY(to_type, from_type)                                                     \
    for (size_t row = 0; row < to.rows; row++) {                                     \
        void *out = fx_matrix_at(to, row, 0);                                        \
        const from_type *in = fx_matrix_at(from, row, 0);                            \
        _Pragma("GCC unroll 4") for (size_t i = 0; i < to.columns; i++)(             \
            (to_type *)out)[i * to.column_step] = (to_type)in[i * from.column_step]; \
    }

void fx_matrix_copy(fx_matrix to, fx_matrix from)
{
    assert(to.rows == from.rows && to.columns == from.columns);
    if (from.column_step > from.row_step) { /* Read in the order of memory. */
        to = fx_matrix_transposed(to);
        from = fx_matrix_transposed(from);
    }
    if (to.width == from.width && to.column_step == 1 && from.column_step == 1 &&
        to.columns * to.width == FX_TILE_BYTES) /* A strip, which every product copies. */
        for (size_t row = 0; row < to.rows; row++)
            memcpy(fx_matrix_at(to, row, 0), fx_matrix_at(from, row, 0), FX_TILE_BYTES);
    else if (to.width == sizeof(float) && from.width == sizeof(float))
        COPY(float, float)
    else if (to.width == sizeof(float))
        COPY(float, double)
    else if (from.width == sizeof(float))
        COPY(double, float)
    else
        COPY(double, double)
}

/* Copies `from` into the corner of `room`, which has no gaps, and zeroes the rest. */
static fx_matrix padded(fx_matrix room, fx_matrix from)
{
    if (from.rows < room.rows || from.columns < room.columns)
        memset(room.values, 0, room.rows * room.columns * room.width);
    fx_matrix_copy(fx_matrix_columns(fx_matrix_rows(room, 0, from.rows), 0, from.columns), from);
    return room;
}

static fx_matrix dense(void *values, size_t width, size_t rows, size_t columns)
{
    return (fx_matrix){values, width, rows, columns, columns, 1};
}

static bool can_stand_for(fx_matrix m, fx_matrix room)
{
    return m.width == room.width && m.rows == room.rows && m.columns == room.columns &&
           m.column_step == 1;
}

/* a and b are of a whole tile's size. c may be less. */
static void multiply_tile(fx_matrix c, fx_matrix a, fx_matrix b, bool adds)
{
    _Alignas(FX_TILE_BYTES) union {
        float floats[FX_TILE_BYTES / sizeof(float)];
        double doubles[FX_TILE_BYTES / sizeof(double)];
    } spare[FX_TILE_ROWS];
    fx_matrix room = dense(spare, c.width, a.rows, b.columns);
    fx_matrix sums = can_stand_for(c, room) ? c : adds ? padded(room, c) : room;

    fx_tile tile = {a.values,   b.values,      sums.values, a.row_step, a.column_step,
                    b.row_step, sums.row_step, a.columns,   adds};
    (c.width == sizeof(float) ? fx_kernel()->multiply_floats
                              : fx_kernel()->multiply_doubles)(&tile);
    if (sums.values != c.values)
        fx_matrix_copy(c, fx_matrix_columns(fx_matrix_rows(room, 0, c.rows), 0, c.columns));
}

typedef struct {
    bool adds;
    bool upper; /* Tiles that lie wholly under the diagonal are left out. */
    char *room; /* A strip for each tile of a block of b, and one for a. */
} product;

/* The block of b, and so of c, starts at column `first` of the whole. */
static void multiply_block(product p, fx_matrix c, fx_matrix a, fx_matrix b, size_t first)
{
    size_t across = FX_TILE_BYTES / c.width, count = 0;
    fx_matrix strips[BLOCK_TILES];
    for (; count * across < c.columns; count++) {
        fx_matrix strip = fx_matrix_columns(b, count * across, across);
        fx_matrix room = dense(p.room + (count + 1) * STRIP_BYTES, c.width, b.rows, across);
        strips[count] =
            c.rows <= FEW_ROWS && can_stand_for(strip, room) ? strip : padded(room, strip);
    }
    for (size_t row = 0; row < c.rows; row += FX_TILE_ROWS) {
        size_t skipped = p.upper && row > first ? (row - first) / across : 0;
        if (skipped >= count)
            break;
        fx_matrix left = fx_matrix_rows(a, row, FX_TILE_ROWS);
        fx_matrix sums = fx_matrix_rows(c, row, FX_TILE_ROWS);
        fx_matrix room = dense(p.room, c.width, FX_TILE_ROWS, a.columns);
        if (!can_stand_for(left, room))
            left = padded(room, left);
        for (size_t i = skipped; i < count; i++)
            multiply_tile(fx_matrix_columns(sums, i * across, across), left, strips[i], p.adds);
    }
}

static fx_status multiply(product p, fx_matrix c, fx_matrix a, fx_matrix b, fx_scratch *scratch,
                          fx_error *err)
{
    assert(c.rows == a.rows && a.columns == b.rows && b.columns == c.columns);
    /* The kernel writes rows. The transposed product has the same chains. */
    if (c.column_step > c.row_step && c.row_step == 1 && c.rows > 1)
        return multiply(p, fx_matrix_transposed(c), fx_matrix_transposed(b),
                        fx_matrix_transposed(a), scratch, err);

    fx_scratch_level mark = fx_scratch_mark(scratch);
    p.room = fx_scratch_push(scratch, (BLOCK_TILES + 1) * STRIP_BYTES + FX_TILE_BYTES);
    if (!p.room)
        return fx_out_of_memory(err);
    p.room += -(uintptr_t)p.room % FX_TILE_BYTES;

    size_t across = (size_t)BLOCK_TILES * FX_TILE_BYTES / c.width, k = 0;
    do { /* Even with no depth, c must be set. */
        for (size_t first = 0; first < c.columns; first += across)
            multiply_block(p, fx_matrix_columns(c, first, across), fx_matrix_columns(a, k, DEPTH),
                           fx_matrix_columns(fx_matrix_rows(b, k, DEPTH), first, across), first);
        p.adds = true;
        k += DEPTH;
    } while (k < b.rows);
    fx_scratch_rewind(scratch, mark);
    return FX_OK;
}

fx_status fx_matrix_multiply(fx_matrix c, fx_matrix a, fx_matrix b, fx_scratch *scratch,
                             fx_error *err)
{
    return multiply((product){0}, c, a, b, scratch, err);
}

fx_status fx_matrix_multiply_add(fx_matrix c, fx_matrix a, fx_matrix b, fx_scratch *scratch,
                                 fx_error *err)
{
    return multiply((product){.adds = true}, c, a, b, scratch, err);
}

fx_status fx_matrix_gram(double *gram, fx_matrix a, fx_scratch *scratch, fx_error *err)
{
    size_t n = a.columns;
    fx_status st = multiply((product){.upper = true}, fx_matrix_of_doubles(gram, n, n),
                            fx_matrix_transposed(a), a, scratch, err);
    for (size_t row = 0; st == FX_OK && row < n; row++) {
        for (size_t column = 0; column < row; column++)
            gram[row * n + column] = gram[column * n + row];
    }
    return st;
}
