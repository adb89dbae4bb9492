/* A randomised SVD with one power step (Halko, Martinsson and Tropp, 2011). Its first sketch adds
 * up lines with random signs, which saves a product. */
#include "pipelines/coding/low_rank/directions.h"

#include <math.h>

#include "core/kernels/kernels.h"

enum {
    RUN = 16,         /* Lines are padded to whole runs, which the compiler turns into vectors. */
    PANEL_LINES = 240 /* So many are widened to floats at a time. */
};

bool fx_held_matrix_init(fx_held_matrix *m, size_t rows, size_t columns)
{
    *m = (fx_held_matrix){.lines = {rows, columns}, .longer = rows < columns};
    m->steps[!m->longer] = 1;
    m->steps[m->longer] = (m->lines[!m->longer] + RUN - 1) / RUN * RUN;
    size_t size = m->lines[m->longer] * m->steps[m->longer] * sizeof *m->values;
    m->values = fx_allocate_large(size);
    return m->values && memset(m->values, 0, size);
}

fx_status fx_held_matrix_set(fx_held_matrix *m, size_t place, const float *values, size_t count,
                             fx_scratch *scratch, fx_error *err)
{
    enum { EXPONENT = 0x7f80 };
    uint16_t *narrow = fx_scratch_push(scratch, count * sizeof *narrow);
    if (!narrow)
        return fx_out_of_memory(err);
    fx_kernel()->f32_to_bf16(narrow, values, count);
    if (fx_kernel()->peak(values, count) >= fx_float_bits(0x1p127F))
        for (size_t i = 0; i < count; i++)
            narrow[i] = (narrow[i] & EXPONENT) == EXPONENT ? 0 : narrow[i];

    /* Both write in the order of memory. */
    size_t length = m->lines[FX_COLUMNS], step = m->steps[m->longer];
    for (size_t done = 0; done < (m->longer == FX_ROWS ? count : FX_MIN(count, length));) {
        size_t row = (place + done) / length, column = (place + done) % length;
        if (m->longer == FX_ROWS) {
            size_t part = FX_MIN(count - done, length - column);
            memcpy(m->values + row * step + column, narrow + done, part * sizeof *narrow);
            done += part;
        } else {
            uint16_t *to = m->values + column * step + row;
            for (size_t i = done++; i < count; i += length)
                *to++ = narrow[i];
        }
    }
    return FX_OK;
}

/* Here a row is a line of the longer side, and has `width` values. */
typedef struct {
    const fx_held_matrix *m;
    size_t height, width, rank;
    float *energies[FX_SIDES], *panel;
    fx_matrix sketch; /* Its rows span the directions, better with each pass. */
    fx_matrix basis;  /* The same, as orthonormal columns. */
    fx_matrix images; /* The matrix times that. */
    double *square;   /* Room for the rank times one more. */
    fx_scratch *scratch;
    fx_error *err;
} search;

static fx_matrix widen(const search *s, size_t first, size_t most)
{
    size_t rows = FX_MIN(most, s->height - first);
    fx_kernel()->bf16_to_f32(s->panel, s->m->values + first * s->width, rows * s->width);
    return fx_matrix_of_floats(s->panel, rows, s->width);
}

static float add_row(float *restrict sum, float *restrict squares, const float *restrict row,
                     size_t width, float sign)
{
    float lanes[RUN] = {0}, energy = 0;
    for (size_t first = 0; first < width; first += RUN) {
        for (size_t i = 0; i < RUN; i++) {
            float value = row[first + i];
            sum[first + i] += sign * value;
            squares[first + i] += value * value;
            lanes[i] += value * value;
        }
    }
    for (size_t i = 0; i < RUN; i++)
        energy += lanes[i];
    return energy;
}

/* Returns how many rows are not zero. */
static size_t sketch_and_measure(const search *s)
{
    float *rows = s->energies[s->m->longer], *columns = s->energies[!s->m->longer];
    size_t moved = 0;
    memset(s->sketch.values, 0, s->rank * s->width * sizeof(float));
    memset(columns, 0, s->width * sizeof *columns);
    for (size_t r = 0; r < s->height; r++) {
        rows[r] = add_row(fx_matrix_at(s->sketch, moved % s->rank, 0), columns,
                          widen(s, r, 1).values, s->width, fx_random_at(0, r) & 1 ? 1 : -1);
        moved += rows[r] > 0;
    }
    return moved;
}

/* Under this ratio, directions would gain less than 0.1 dB. */
static const double least_likeness = 1.2;

/* Compares the squared cosines among some rows with what random signs would give. */
static fx_status glance(const search *s, size_t moved, bool *are_related)
{
    enum { SOME = 96 };
    const float *energies = s->energies[s->m->longer];
    float cosines[SOME * SOME], *rows = s->panel + s->width;
    size_t count = 0;
    for (size_t r = 0, seen = 0; r < s->height; r++) {
        if (energies[r] == 0 || seen++ * SOME < count * moved)
            continue;
        const float *row = widen(s, r, 1).values;
        float scale = 1 / sqrtf(energies[r]);
        for (size_t c = 0; c < s->width; c++)
            rows[count * s->width + c] = row[c] * scale;
        count++;
    }
    fx_matrix some = fx_matrix_of_floats(rows, count, s->width);
    FX_TRY(fx_matrix_multiply(fx_matrix_of_floats(cosines, count, count), some,
                              fx_matrix_transposed(some), s->scratch, s->err));
    double found = 0, by_chance = 0;
    for (size_t r = 0; r < count; r++)
        for (size_t c = 0; c < r; c++)
            found += cosines[r * count + c] * cosines[r * count + c];
    for (size_t c = 0; c < s->width; c++) {
        float before = 0;
        for (size_t r = 0; r < count; r++) {
            float square = rows[r * s->width + c] * rows[r * s->width + c];
            by_chance += square * before;
            before += square;
        }
    }
    *are_related = found > least_likeness * by_chance;
    return FX_OK;
}

/* Makes the basis and its images from the sketch, and from those the next sketch if `goes_on`. */
static fx_status pass(const search *s, bool goes_on)
{
    fx_matrix_copy(s->basis, fx_matrix_transposed(s->sketch));
    FX_TRY(fx_matrix_qr(s->square, &(size_t){0}, s->basis, s->scratch, s->err));
    for (size_t first = 0; first < s->height; first += PANEL_LINES) {
        fx_matrix panel = widen(s, first, PANEL_LINES);
        fx_matrix images = fx_matrix_rows(s->images, first, PANEL_LINES);
        FX_TRY(fx_matrix_multiply(images, panel, s->basis, s->scratch, s->err));
        if (goes_on)
            FX_TRY((first ? fx_matrix_multiply_add : fx_matrix_multiply)(
                s->sketch, fx_matrix_transposed(images), panel, s->scratch, s->err));
    }
    return FX_OK;
}

/* Turns the basis to the singular vectors. */
static fx_status turn(const search *s, fx_directions *found, size_t *rank)
{
    static const double least_share = 0x1p-12; /* Of the first value. bfloat16 shows no less. */
    double *values = s->square + s->rank * s->rank;
    fx_matrix vectors = fx_matrix_of_doubles(s->square, s->rank, s->rank);
    FX_TRY(fx_matrix_svd(values, s->square, s->images, s->scratch, s->err));
    FX_TRY(fx_matrix_multiply(found->factors[s->m->longer], s->images,
                              fx_matrix_transposed(vectors), s->scratch, s->err));
    for (size_t i = 0; i < s->rank * s->rank; i++)
        s->square[i] *= values[i / s->rank];
    for (*rank = 0; *rank < s->rank && values[*rank] > least_share * values[0]; ++*rank)
        found->inverses[*rank] = (float)(1 / values[*rank]);
    fx_matrix shorter = found->factors[!s->m->longer];
    return fx_matrix_multiply(shorter, fx_matrix_rows(s->basis, 0, shorter.rows),
                              fx_matrix_transposed(vectors), s->scratch, s->err);
}

static fx_matrix push_matrix(fx_scratch *scratch, size_t rows, size_t columns)
{
    return fx_matrix_of_floats(fx_scratch_push(scratch, rows * columns * sizeof(float)), rows,
                               columns);
}

static float largest_energy(const search *s, size_t side)
{
    return fx_float_from_bits(fx_kernel()->peak(s->energies[side], s->m->lines[side]));
}

fx_status fx_find_directions(fx_directions *found, fx_spectrum *spectrum, const fx_held_matrix *m,
                             size_t most, fx_scratch *scratch, fx_error *err)
{
    search s = {m, m->lines[m->longer], m->steps[m->longer], most, .scratch = scratch, .err = err};
    for (size_t side = 0; side < FX_SIDES; side++) {
        found->factors[side] = push_matrix(scratch, m->lines[side], most);
        s.energies[side] = push_matrix(scratch, m->lines[side] + RUN, 1).values;
        if (!found->factors[side].values || !s.energies[side])
            return fx_out_of_memory(err);
    }
    s.panel = push_matrix(scratch, PANEL_LINES, s.width).values;
    s.sketch = push_matrix(scratch, most, s.width);
    s.basis = push_matrix(scratch, s.width, most);
    s.images = push_matrix(scratch, s.height, most);
    s.square = fx_scratch_push(scratch, most * (most + 1) * sizeof *s.square);
    if (!s.panel || !s.sketch.values || !s.basis.values || !s.images.values || !s.square)
        return fx_out_of_memory(err);

    size_t moved = sketch_and_measure(&s);
    float largest = largest_energy(&s, m->longer);
    bool floats_hold_its_squares = largest > 0x1p-80F && largest < 0x1p80F, are_related = false;
    if (floats_hold_its_squares)
        FX_TRY(glance(&s, moved, &are_related));
    if (!are_related)
        return FX_OK;
    FX_TRY(pass(&s, true));
    FX_TRY(pass(&s, false));
    FX_TRY(turn(&s, found, &spectrum->rank));
    for (size_t side = 0; side < FX_SIDES; side++) {
        largest = largest_energy(&s, side);
        for (size_t line = 0; line < m->lines[side]; line++)
            fx_spectrum_add(spectrum, side, fx_matrix_at(found->factors[side], line, 0),
                            s.energies[side][line], largest);
    }
    return FX_OK;
}

float fx_directions_leave(const fx_directions *found, size_t rank, const fx_held_matrix *m,
                          size_t place)
{
    enum { LANES = 4 };
    size_t row = place / m->lines[FX_COLUMNS], column = place % m->lines[FX_COLUMNS], i = 0;
    const float *u = fx_matrix_at(found->factors[FX_ROWS], row, 0);
    const float *v = fx_matrix_at(found->factors[FX_COLUMNS], column, 0);
    float sums[LANES] = {0};
    for (; i + LANES <= rank; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += u[i + lane] * v[i + lane] * found->inverses[i + lane];
    for (; i < rank; i++)
        sums[0] += u[i] * v[i] * found->inverses[i];
    uint32_t held = m->values[row * m->steps[FX_ROWS] + column * m->steps[FX_COLUMNS]];
    return fx_float_from_bits(held << 16) - (sums[0] + sums[1]) - (sums[2] + sums[3]);
}
