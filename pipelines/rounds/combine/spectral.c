/* Finds spectral norm's vectors by name, and fits them to a weight by power iteration. */
#include "pipelines/rounds/combine/spectral.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>

#include "core/model/cast.h"
#include "core/model/metadata.h"

/* The iteration is slow only where the two greatest singular values are close, and either will do.
 */
enum { MOST_STEPS = 200 };
static const double tolerance = 1e-6;

enum { W, U, V, PARTS };

/* How the names end: in torch.nn.utils.spectral_norm, and in its parametrizations.spectral_norm. */
static const char *const spellings[][PARTS] = {{"_orig", "_u", "_v"},
                                               {".original", ".0._u", ".0._v"}};

typedef struct {
    const fx_tensor *parts[PARTS];
} layer;

/* A transposed convolution has its outputs on the second axis. */
static bool may_be_rows(const layer *l, size_t axis)
{
    return axis < l->parts[W]->rank && l->parts[W]->shape[axis] == l->parts[U]->count;
}

static bool find_layer(const fx_model *model, const char *weight, layer *l)
{
    for (size_t i = 0; i < FX_COUNT(spellings); i++) {
        if (!fx_ends_with(weight, spellings[i][W]))
            continue;
        int stem = (int)(strlen(weight) - strlen(spellings[i][W]));
        for (size_t part = 0; part < PARTS; part++) {
            fx_line name = {""};
            fx_line_add(&name, "", "%.*s%s", stem, weight, spellings[i][part]);
            l->parts[part] = fx_model_find(model, name.text);
            if (!l->parts[part] || !l->parts[part]->count ||
                !fx_dtype_is_float(l->parts[part]->dtype))
                return false;
        }
        return (may_be_rows(l, 0) || may_be_rows(l, 1)) &&
               l->parts[W]->count / l->parts[U]->count == l->parts[V]->count;
    }
    return false;
}

void fx_spectral_settle_roles(fx_model *model)
{
    for (fx_tensor *t = model->tensors; t < model->tensors + model->count; t++)
        if (fnmatch("*parametrizations.*._[uv]", t->name, 0) == 0)
            t->role = FX_ROLE_OPAQUE;
    for (size_t t = 0; t < model->count; t++) {
        layer l;
        bool is_found = find_layer(model, model->tensors[t].name, &l);
        for (size_t part = U; is_found && part < PARTS; part++)
            model->tensors[l.parts[part] - model->tensors].role = FX_ROLE_STATISTIC;
    }
}

/* The weight as [outer][rows][inner], of which `outer` and `inner` together make the columns. */
typedef struct {
    const double *values;
    size_t outer, rows, inner;
} matrix;

static matrix matrix_of(const layer *l, const double *values, size_t axis)
{
    size_t outer = axis ? l->parts[W]->shape[0] : 1;
    return (matrix){values, outer, l->parts[U]->count, l->parts[V]->count / outer};
}

static double dot(const double *a, const double *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static double row_times(matrix m, size_t row, const double *v)
{
    double sum = 0;
    for (size_t i = 0; i < m.outer; i++)
        sum += dot(m.values + (i * m.rows + row) * m.inner, v + i * m.inner, m.inner);
    return sum;
}

/* What the layer divides its weight by. */
static double divisor(matrix m, const double *u, const double *v)
{
    double sum = 0;
    for (size_t row = 0; row < m.rows; row++)
        sum += u[row] * row_times(m, row, v);
    return sum;
}

/* Returns the length that it had. */
static double normalize(double *values, size_t count)
{
    double length = sqrt(dot(values, values, count));
    for (size_t i = 0; length > 0 && i < count; i++)
        values[i] /= length;
    return length;
}

/* Returns the greatest singular value, as far as it has been found. */
static double iterate(matrix m, double *u, double *v)
{
    memset(v, 0, m.outer * m.inner * sizeof *v);
    for (size_t line = 0; line < m.outer * m.rows; line++) {
        double *sums = v + line / m.rows * m.inner, factor = u[line % m.rows];
        for (size_t i = 0; i < m.inner; i++)
            sums[i] += factor * m.values[line * m.inner + i];
    }
    normalize(v, m.outer * m.inner);
    for (size_t row = 0; row < m.rows; row++)
        u[row] = row_times(m, row, v);
    return normalize(u, m.rows);
}

static fx_status read_whole(const fx_model *model, const fx_tensor *tensor, double **values,
                            fx_arena *arena, fx_error *err)
{
    *values = FX_NEW(arena, double, tensor->count);
    if (!*values)
        return fx_out_of_memory(err);
    fx_scratch scratch = {0};
    fx_reader *reader = NULL;
    fx_status st = fx_reader_new(&reader, model, tensor, err);
    for (uint64_t i = 0; i < fx_tensor_chunks(tensor) && st == FX_OK; i++)
        st = fx_reader_read_doubles(reader, i, *values + i * FX_CHUNK_VALUES, &scratch, err);
    fx_reader_free(reader);
    fx_scratch_release(&scratch);
    return st;
}

typedef struct {
    const fx_model *model, *site;
    fx_model *refitted;
    fx_arena weights; /* Of one layer. */
} refitting;

/* It starts from the site's vectors, which also tell the axis where the shape does not. */
static fx_status refit(refitting *r, const layer *l, const layer *at_site, fx_error *err)
{
    double *weight, *theirs, *u, *v;
    FX_TRY(read_whole(r->model, l->parts[W], &weight, &r->weights, err));
    FX_TRY(read_whole(r->site, at_site->parts[W], &theirs, &r->weights, err));
    FX_TRY(read_whole(r->site, at_site->parts[U], &u, &r->refitted->arena, err));
    FX_TRY(read_whole(r->site, at_site->parts[V], &v, &r->refitted->arena, err));
    r->refitted->tensors[l->parts[U] - r->model->tensors].detail = u;
    r->refitted->tensors[l->parts[V] - r->model->tensors].detail = v;
    if (memcmp(weight, theirs, l->parts[W]->count * sizeof *weight) == 0)
        return FX_OK;

    bool is_transposed = !may_be_rows(l, 0) ||
                         (may_be_rows(l, 1) && fabs(divisor(matrix_of(l, theirs, 1), u, v)) >
                                                   fabs(divisor(matrix_of(l, theirs, 0), u, v)));
    double norm = 0;
    for (int step = 0; step < MOST_STEPS; step++) {
        double before = norm;
        norm = iterate(matrix_of(l, weight, is_transposed), u, v);
        if (!(norm - before > tolerance * norm))
            break;
    }
    if (isnormal(norm))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA, "check that site's training",
                             "the vectors of '%s' give the average of tensor '%s' no spectral norm",
                             r->site->path, l->parts[W]->name);
}

static fx_status read_vector(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                             fx_error *err)
{
    (void)scratch, (void)err;
    const double *vector = reader->tensor->detail;
    fx_cast(values, reader->tensor->dtype, vector + chunk * FX_CHUNK_VALUES, FX_F64,
            fx_chunk_values(reader->tensor, chunk));
    return FX_OK;
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    const fx_model *beneath = reader->model->state;
    reader->read = read_vector;
    if (reader->tensor->detail)
        return FX_OK;
    return fx_reader_pass_on(reader, beneath,
                             &beneath->tensors[reader->tensor - reader->model->tensors], err);
}

static const fx_model_class refitted_class = {.open = open_reader, .is_derived = true};

static fx_status lay_over(fx_model **over, const fx_model *model, fx_error *err)
{
    FX_TRY(fx_model_new(over, model->path, err));
    (*over)->class = &refitted_class;
    (*over)->state = (void *)model;
    (*over)->has_round = model->has_round;
    (*over)->round = model->round;
    fx_metadata_share(*over, model);
    for (size_t t = 0; t < model->count; t++) {
        fx_tensor tensor = model->tensors[t];
        tensor.detail = NULL;
        FX_TRY(fx_model_add(*over, &tensor, err));
    }
    return fx_model_index_names(*over, err);
}

fx_status fx_spectral_refit(fx_model **refitted, const fx_model *model, const fx_model *site,
                            fx_error *err)
{
    for (const fx_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        layer l, at_site;
        if (!find_layer(model, t->name, &l) || !find_layer(site, t->name, &at_site))
            continue;
        if (!*refitted)
            FX_TRY(lay_over(refitted, model, err));
        refitting r = {model, site, .refitted = *refitted};
        fx_status st = refit(&r, &l, &at_site, err);
        fx_arena_release(&r.weights);
        FX_TRY(st);
    }
    return FX_OK;
}
