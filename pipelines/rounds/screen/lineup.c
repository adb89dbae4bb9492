/* Measures the sites' updates against each other, on a sample of their values. */
#include "pipelines/rounds/screen/lineup.h"

#include <math.h>
#include <stdlib.h>

#include "core/kernels/kernels.h"
#include "core/model/patchwork.h"

/* Enough for a cosine to two digits, in a few milliseconds. */
enum { VALUES_OF_SITE = 1 << 17, VALUES_OF_ALL = 1 << 21 };

/* A tensor that hardly moves at the other sites counts as moving by this share of the mean. */
static const double least_share = 0.1;

static float *row_of(const fx_lineup *lineup, size_t site)
{
    return lineup->rows + site * lineup->width;
}

static double *lengths_of(const fx_lineup *lineup, size_t tensor)
{
    return lineup->lengths + tensor * lineup->of->count;
}

static int by_value(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

size_t fx_lineup_sort(const fx_lineup *lineup, const double *numbers)
{
    size_t count = 0;
    for (size_t i = 0; i < lineup->of->count; i++)
        if (fx_lineup_has_voice(lineup, i))
            lineup->sorted[count++] = numbers[i];
    qsort(lineup->sorted, count, sizeof *lineup->sorted, by_value);
    return count;
}

double fx_lineup_middle(const fx_lineup *lineup, const double *numbers)
{
    size_t count = fx_lineup_sort(lineup, numbers);
    return count ? lineup->sorted[(count - 1) / 2] : 0;
}

static size_t samples_of(const fx_updates *updates, size_t tensor)
{
    size_t count = 0;
    for (uint64_t i = 0; i < fx_tensor_chunks(&updates->model->tensors[tensor]); i++)
        count += updates->chunks[tensor][i].samples;
    return count;
}

static void find_moved_tensors(fx_lineup *lineup)
{
    for (size_t t = 0; t < lineup->updates->model->count; t++) {
        if (!fx_updates_is_weight(lineup->updates, t))
            continue;
        lineup->has_weights = true;
        double *lengths = lengths_of(lineup, lineup->tensor_count), sum = 0;
        for (size_t i = 0; i < lineup->of->count; i++)
            sum += lengths[i] = sqrt(fx_updates_squares(lineup->updates, t, i));
        if (sum > 0)
            lineup->tensors[lineup->tensor_count++] = t;
    }
}

/* Thins the sample, jittered so as not to follow a column of a matrix. */
static fx_status take_rows(fx_lineup *lineup, fx_error *err)
{
    const fx_updates *updates = lineup->updates;
    size_t total = 0, most = FX_MIN((size_t)VALUES_OF_SITE, VALUES_OF_ALL / updates->sites + 1);
    for (size_t t = 0; t < lineup->tensor_count; t++)
        total += samples_of(updates, lineup->tensors[t]);
    size_t step = total / most + 1;
    for (size_t t = 0; t < lineup->tensor_count; t++)
        lineup->starts[t + 1] = lineup->width += samples_of(updates, lineup->tensors[t]) / step;
    lineup->rows = FX_NEW(&lineup->arena, float, lineup->width * updates->sites);
    size_t *positions = FX_NEW(&lineup->arena, size_t, lineup->width);
    if (!lineup->rows || !positions)
        return fx_out_of_memory(err);
    for (size_t t = 0; t < lineup->tensor_count; t++)
        for (size_t k = lineup->starts[t]; k < lineup->starts[t + 1]; k++)
            positions[k] = updates->chunks[lineup->tensors[t]]->first_sample +
                           (k - lineup->starts[t]) * step + fx_random_at(1, k) % step;
    for (size_t i = 0; i < updates->sites; i++)
        for (size_t k = 0; k < lineup->width; k++)
            row_of(lineup, i)[k] = updates->sample[i * updates->sample_size + positions[k]];
    return FX_OK;
}

fx_status fx_lineup_init(fx_lineup *lineup, fx_error *err)
{
    size_t sites = lineup->of->count, tensors = lineup->updates->model->count;
    lineup->tensors = FX_NEW(&lineup->arena, size_t, tensors);
    lineup->starts = FX_NEW(&lineup->arena, size_t, tensors + 1);
    lineup->lengths = FX_NEW(&lineup->arena, double, (tensors * sites));
    lineup->sizes = FX_NEW(&lineup->arena, double, sites);
    lineup->sorted = FX_NEW(&lineup->arena, double, sites);
    if (!lineup->tensors || !lineup->starts || !lineup->lengths || !lineup->sizes ||
        !lineup->sorted)
        return fx_out_of_memory(err);
    find_moved_tensors(lineup);
    return lineup->has_weights ? take_rows(lineup, err) : FX_OK;
}

static double squares_of(const float *values, size_t count)
{
    double sum = 0;
    for (size_t k = 0; k < count; k++)
        sum += (double)values[k] * values[k];
    return sum;
}

bool fx_lineup_look_alike(const fx_lineup *lineup, size_t a, size_t b)
{
    for (size_t t = 0; t < lineup->tensor_count; t++)
        if (lengths_of(lineup, t)[a] != lengths_of(lineup, t)[b])
            return false;
    return memcmp(row_of(lineup, a), row_of(lineup, b), lineup->width * sizeof(float)) == 0;
}

/* Turns each of `lengths` into a multiple of what is usual for its tensor. */
static void find_outstanding_tensors(const fx_lineup *lineup)
{
    double least =
        least_share * fx_lineup_middle(lineup, lineup->sizes) / sqrt((double)lineup->tensor_count);
    for (size_t t = 0; t < lineup->tensor_count; t++) {
        double *lengths = lengths_of(lineup, t), usual = fx_lineup_middle(lineup, lengths) + least;
        for (size_t i = 0; usual > 0 && i < lineup->of->count; i++)
            lengths[i] /= usual;
    }
    for (size_t i = 0; i < lineup->of->count; i++) {
        double most = 0;
        for (size_t t = 0; t < lineup->tensor_count; t++)
            if (lengths_of(lineup, t)[i] > most) {
                most = lengths_of(lineup, t)[i];
                lineup->reports[i].tensor =
                    lineup->updates->model->tensors[lineup->tensors[t]].name;
            }
    }
}

/* The share of the compared values that the site has sent itself. */
static double share_sent(const fx_lineup *lineup, size_t site)
{
    const fx_model *model = lineup->of->sites[site];
    double all = 0, sent = 0;
    for (size_t t = 0; t < lineup->tensor_count; t++) {
        const char *name = lineup->updates->model->tensors[lineup->tensors[t]].name;
        const fx_tensor *tensor = fx_model_find(model, name);
        double values = (double)tensor->count;
        all += values;
        sent += fx_tensor_is_borrowed(model, tensor) ? 0 : values;
    }
    return sent > 0 ? sent / all : 1;
}

void fx_lineup_find_sizes(fx_lineup *lineup)
{
    for (size_t t = 0; t < lineup->tensor_count; t++)
        for (size_t i = 0; i < lineup->of->count; i++)
            lineup->sizes[i] = hypot(lineup->sizes[i], lengths_of(lineup, t)[i]);
    for (size_t i = 0; i < lineup->of->count; i++)
        lineup->sizes[i] /= sqrt(share_sent(lineup, i));
    find_outstanding_tensors(lineup);
}

/* The consensus is the sum of the other voices' directions, each of length one. */
fx_status fx_lineup_find_cosines(fx_lineup *lineup, double *agreements, fx_error *err)
{
    double *sum = FX_NEW(&lineup->arena, double, lineup->width);
    double *lengths = lineup->sorted, voices = 0;
    if (!sum)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < lineup->of->count; i++) {
        lengths[i] = sqrt(squares_of(row_of(lineup, i), lineup->width));
        if (fx_lineup_has_voice(lineup, i) && lengths[i] > 0) {
            fx_combine_add(sum, (fx_column){row_of(lineup, i), FX_F32}, 1 / lengths[i],
                           lineup->width);
            voices++;
        }
    }
    for (size_t i = 0; i < lineup->of->count; i++) {
        const float *row = row_of(lineup, i);
        const fx_site_summary *report = &lineup->reports[i];
        bool is_in_sum = fx_lineup_has_voice(lineup, report->copy ? report->copy_of : i);
        double others = voices - is_in_sum, along = 0, squares = 0;
        lineup->reports[i].cosine = agreements[i] = NAN;
        if (lengths[i] == 0 || others < 1)
            continue;
        double own = is_in_sum / lengths[i];
        for (size_t k = 0; k < lineup->width; k++) {
            double consensus = sum[k] - own * row[k];
            along += consensus * row[k];
            squares += consensus * consensus;
        }
        if (squares > 0)
            lineup->reports[i].cosine = fmax(-1, fmin(along / lengths[i] / sqrt(squares), 1));
        if (others >= 2)
            agreements[i] = (squares - others) / (others * (others - 1));
    }
    return FX_OK;
}
