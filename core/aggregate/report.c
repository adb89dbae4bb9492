/* Finds copies, then sites that are too large, then opposed ones. A site that one step marks has
 * no voice in the next. */
#include "core/aggregate/report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/kernels/kernels.h"
#include "core/model/cast.h"

/* Enough for a cosine to two digits, in a few milliseconds. */
enum { VALUES_OF_SITE = 1 << 17, VALUES_OF_ALL = 1 << 21 };

/* Honest updates differ in size with the steps taken, but seldom leave a gap this wide. Seen from
 * their median, sites that took few steps are closer still, and the gap to the next is wider. */
static const double widest_gap_from_base = 20, widest_gap_from_median = 40;
/* More samples mean more steps, so a greater weight excuses a gap up to this many times wider. */
static const double widest_excuse = 5;
/* Training from one start does not make one site's weights this many times another's. */
static const double widest_gap_of_weights = 5;
/* Weights this many times the others' pull the result so far that the others round to the same. */
static const double swamping_gap = 1e9;
/* Sites with unlike data pull against each other. So a site is opposed only if it points well away
 * from the others while they, two by two, have a mean cosine that shows a common direction. */
static const double opposed_cosine = -0.5, least_agreement = 0.3;
/* A tensor that hardly moves at the other sites counts as moving by this share of the mean. */
static const double least_share = 0.1;

typedef struct {
    fx_site_report *reports;
    const fx_updates *updates;
    const fx_aggregation *of;
    fx_arena arena;
    size_t *tensors, tensor_count; /* The weights that some site has moved. */
    size_t *starts;                /* Where each begins in a row, and where the last ends. */
    float *rows;                   /* For each site, `width` values of its update. */
    size_t width;
    double *lengths; /* For each of `tensors`, the norm of each site's update. */
    double *sizes;   /* Of each site's whole update. */
    double *sorted;  /* Working room for a number from each site. */
} survey;

static float *row_of(const survey *s, size_t site)
{
    return s->rows + site * s->width;
}

static double *lengths_of(const survey *s, size_t tensor)
{
    return s->lengths + tensor * s->of->count;
}

static bool has_voice(const survey *s, size_t site)
{
    return !s->reports[site].marks;
}

static int by_value(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* Puts the numbers of the sites that have a voice into `s->sorted`, and counts them. */
static size_t sort_voices(const survey *s, const double *numbers)
{
    size_t count = 0;
    for (size_t i = 0; i < s->of->count; i++)
        if (has_voice(s, i))
            s->sorted[count++] = numbers[i];
    qsort(s->sorted, count, sizeof *s->sorted, by_value);
    return count;
}

static double middle_of(const survey *s, const double *numbers)
{
    size_t count = sort_voices(s, numbers);
    return count ? s->sorted[(count - 1) / 2] : 0;
}

static size_t samples_of(const fx_updates *updates, size_t tensor)
{
    size_t count = 0;
    for (uint64_t i = 0; i < fx_tensor_chunks(&updates->model->tensors[tensor]); i++)
        count += updates->chunks[tensor][i].samples;
    return count;
}

/* Returns false if the model has no weights at all. */
static bool find_moved_tensors(survey *s)
{
    bool has_weights = false;
    for (size_t t = 0; t < s->updates->model->count; t++) {
        if (!fx_updates_is_weight(s->updates, t))
            continue;
        has_weights = true;
        double *lengths = lengths_of(s, s->tensor_count), sum = 0;
        for (size_t i = 0; i < s->of->count; i++)
            sum += lengths[i] = sqrt(fx_updates_squares(s->updates, t, i));
        if (sum > 0)
            s->tensors[s->tensor_count++] = t;
    }
    return has_weights;
}

/* Thins the sample, jittered so as not to follow a column of a matrix. */
static fx_status take_rows(survey *s, fx_error *err)
{
    const fx_updates *updates = s->updates;
    size_t total = 0, most = FX_MIN((size_t)VALUES_OF_SITE, VALUES_OF_ALL / updates->sites + 1);
    for (size_t t = 0; t < s->tensor_count; t++)
        total += samples_of(updates, s->tensors[t]);
    size_t step = total / most + 1;
    for (size_t t = 0; t < s->tensor_count; t++)
        s->starts[t + 1] = s->width += samples_of(updates, s->tensors[t]) / step;
    s->rows = FX_NEW(&s->arena, float, s->width * updates->sites);
    size_t *positions = FX_NEW(&s->arena, size_t, s->width);
    if (!s->rows || !positions)
        return fx_out_of_memory(err);
    for (size_t t = 0; t < s->tensor_count; t++)
        for (size_t k = s->starts[t]; k < s->starts[t + 1]; k++)
            positions[k] = updates->chunks[s->tensors[t]]->first_sample +
                           (k - s->starts[t]) * step + fx_random_at(1, k) % step;
    for (size_t i = 0; i < updates->sites; i++)
        for (size_t k = 0; k < s->width; k++)
            row_of(s, i)[k] = updates->sample[i * updates->sample_size + positions[k]];
    return FX_OK;
}

static double squares_of(const float *values, size_t count)
{
    double sum = 0;
    for (size_t k = 0; k < count; k++)
        sum += (double)values[k] * values[k];
    return sum;
}

static bool are_copies(const survey *s, size_t a, size_t b)
{
    for (size_t t = 0; t < s->tensor_count; t++)
        if (lengths_of(s, t)[a] != lengths_of(s, t)[b])
            return false;
    /* Mirror images have the same lengths too, so the sample must have caught some change. */
    return memcmp(row_of(s, a), row_of(s, b), s->width * sizeof *s->rows) == 0 &&
           (s->reports[a].norm == 0 || squares_of(row_of(s, a), s->width) > 0);
}

static void mark_unchanged_and_copies(const survey *s)
{
    for (size_t i = 0; i < s->of->count; i++) {
        fx_site_report *report = &s->reports[i];
        if (s->of->base && report->norm == 0)
            report->marks = FX_SITE_UNCHANGED;
        for (size_t earlier = 0; earlier < i && !report->marks; earlier++)
            if (has_voice(s, earlier) && are_copies(s, earlier, i)) {
                report->marks = FX_SITE_COPY;
                report->copy_of = earlier;
            }
    }
}

/* Without a base the updates start from the result, which one bad site can pull anywhere. This
 * makes them start from the sites' median. */
static fx_status recentre(survey *s, fx_error *err)
{
    size_t sites = s->of->count, voices = 0;
    fx_column *columns = FX_NEW(&s->arena, fx_column, sites);
    double *centre = FX_NEW(&s->arena, double, s->width);
    double *room = FX_NEW(&s->arena, double, sites *FX_COMBINE_ROW);
    if (!columns || !centre || !room)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < sites; i++)
        if (has_voice(s, i))
            columns[voices++] = (fx_column){row_of(s, i), FX_F32};
    fx_combine_middle(centre, columns, voices, (voices - 1) / 2, s->width, room);
    for (size_t i = 0; i < sites; i++)
        for (size_t k = 0; k < s->width; k++) /* Halved, so that it cannot overflow. */
            row_of(s, i)[k] = (float)((row_of(s, i)[k] - centre[k]) / 2);

    for (size_t t = 0; t < s->tensor_count; t++) {
        size_t count = s->starts[t + 1] - s->starts[t];
        double values = (double)s->updates->model->tensors[s->tensors[t]].count;
        double *lengths = lengths_of(s, t), middle = middle_of(s, lengths);
        for (size_t i = 0; i < sites; i++) {
            const float *part = row_of(s, i) + s->starts[t];
            double sampled = count ? 2 * sqrt(squares_of(part, count) * values / (double)count) : 0;
            /* The exact lengths give a lower bound, which shows a spike that the sample missed. */
            lengths[i] = fmax(sampled, fabs(lengths[i] - middle));
        }
    }
    return FX_OK;
}

static void find_sizes_and_tensors(const survey *s)
{
    for (size_t t = 0; t < s->tensor_count; t++)
        for (size_t i = 0; i < s->of->count; i++)
            s->sizes[i] = hypot(s->sizes[i], lengths_of(s, t)[i]);
    double least = least_share * middle_of(s, s->sizes) / sqrt((double)s->tensor_count);
    for (size_t t = 0; t < s->tensor_count; t++) {
        double *lengths = lengths_of(s, t), usual = middle_of(s, lengths) + least;
        for (size_t i = 0; usual > 0 && i < s->of->count; i++)
            lengths[i] /= usual;
    }
    for (size_t i = 0; i < s->of->count; i++) {
        double most = 0;
        for (size_t t = 0; t < s->tensor_count; t++)
            if (lengths_of(s, t)[i] > most) {
                most = lengths_of(s, t)[i];
                s->reports[i].tensor = s->updates->model->tensors[s->tensors[t]].name;
            }
    }
}

/* Climbs from the middle site to ever larger ones, and marks those beyond a wide gap. */
static void mark_too_large(const survey *s)
{
    double widest_gap = s->of->base ? widest_gap_from_base : widest_gap_from_median;
    double usual_weight = middle_of(s, s->of->weights);
    size_t voices = sort_voices(s, s->sizes), middle = voices ? (voices - 1) / 2 : 0;
    if (voices < 2 || s->sorted[middle] == 0)
        return;
    size_t last = middle;
    while (last + 1 < voices && s->sorted[last + 1] <= widest_gap * s->sorted[last])
        last++;
    for (size_t i = 0; i < s->of->count; i++) {
        double excuse = fmin(fmax(s->of->weights[i] / usual_weight, 1), widest_excuse);
        /* Of two sites, the other one may just as well have hardly trained. */
        if (s->sizes[i] > widest_gap * (voices == 2 ? widest_excuse : excuse) * s->sorted[last]) {
            s->reports[i].marks |= FX_SITE_TOO_LARGE;
            s->reports[i].times_usual = s->sizes[i] / s->sorted[middle];
        }
    }
}

/* The norm of the first chunk of a site's own tensor. */
static fx_status read_norm(const fx_model *site, const char *name, double *norm, fx_error *err)
{
    const fx_tensor *tensor = fx_model_find(site, name);
    fx_scratch scratch = {0};
    void *values = fx_scratch_push(&scratch, fx_chunk_size(tensor, 0));
    fx_status st = values ? fx_model_read_first_chunk(site, tensor, values, &scratch, err)
                          : fx_out_of_memory(err);
    if (st == FX_OK) {
        fx_blocks blocks = fx_blocks_over(values, tensor->dtype, fx_chunk_values(tensor, 0));
        double block[FX_BLOCK];
        for (size_t count; (count = fx_blocks_next(&blocks, block));)
            for (size_t k = 0; k < count; k++)
                *norm = hypot(*norm, isfinite(block[k]) ? block[k] : 0);
    }
    fx_scratch_release(&scratch);
    return st;
}

/* Two sites are equally far from their centre, so only their own weights can tell them apart. */
static fx_status mark_larger_of_two(const survey *s, fx_error *err)
{
    const fx_tensor *largest = NULL;
    for (size_t t = 0; t < s->tensor_count; t++) {
        const fx_tensor *tensor = &s->updates->model->tensors[s->tensors[t]];
        largest = !largest || tensor->count > largest->count ? tensor : largest;
    }
    /* A few values may differ that much by chance. */
    if (!largest || largest->count < FX_COMBINE_ROW)
        return FX_OK;
    size_t pair[2] = {0, 1};
    double norms[2] = {0, 0};
    while (!has_voice(s, pair[1]))
        pair[1]++;
    for (size_t i = 0; i < 2; i++)
        FX_TRY(read_norm(s->of->sites[pair[i]], largest->name, &norms[i], err));
    size_t larger = norms[1] > norms[0];
    double gap = norms[!larger] > 0 ? norms[larger] / norms[!larger] : 0;
    if (gap > widest_gap_of_weights) {
        s->reports[pair[larger]].marks |= FX_SITE_TOO_LARGE;
        s->reports[pair[larger]].times_usual = gap;
    }
    for (size_t i = 0; gap > swamping_gap && i < s->of->count; i++)
        if (s->reports[i].copy_of == pair[!larger])
            s->reports[i].marks &= ~(unsigned)FX_SITE_COPY;
    return FX_OK;
}

/* The consensus is the sum of the other voices' directions, each of length one. `agreements` gets,
 * for each site, the mean cosine between two of those others. */
static fx_status find_cosines(survey *s, double *agreements, fx_error *err)
{
    double *sum = FX_NEW(&s->arena, double, s->width), *lengths = s->sorted, voices = 0;
    if (!sum)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < s->of->count; i++) {
        lengths[i] = sqrt(squares_of(row_of(s, i), s->width));
        if (has_voice(s, i) && lengths[i] > 0) {
            fx_combine_add(sum, (fx_column){row_of(s, i), FX_F32}, 1 / lengths[i], s->width);
            voices++;
        }
    }
    for (size_t i = 0; i < s->of->count; i++) {
        const float *row = row_of(s, i);
        const fx_site_report *report = &s->reports[i];
        bool is_in_sum = has_voice(s, report->marks & FX_SITE_COPY ? report->copy_of : i);
        double others = voices - is_in_sum, along = 0, squares = 0;
        s->reports[i].cosine = agreements[i] = NAN;
        if (lengths[i] == 0 || others < 1)
            continue;
        double own = is_in_sum / lengths[i];
        for (size_t k = 0; k < s->width; k++) {
            double consensus = sum[k] - own * row[k];
            along += consensus * row[k];
            squares += consensus * consensus;
        }
        if (squares > 0)
            s->reports[i].cosine = fmax(-1, fmin(along / lengths[i] / sqrt(squares), 1));
        if (others >= 2)
            agreements[i] = (squares - others) / (others * (others - 1));
    }
    return FX_OK;
}

static fx_status mark_opposed(survey *s, fx_error *err)
{
    double *agreements = FX_NEW(&s->arena, double, s->of->count);
    if (!agreements)
        return fx_out_of_memory(err);
    FX_TRY(find_cosines(s, agreements, err));
    bool found = false;
    for (size_t i = 0; s->of->base && i < s->of->count; i++)
        if (s->reports[i].cosine < opposed_cosine && agreements[i] > least_agreement) {
            s->reports[i].marks |= FX_SITE_OPPOSED;
            found = true;
        }
    return found ? find_cosines(s, agreements, err) : FX_OK;
}

static fx_status judge(survey *s, fx_error *err)
{
    size_t sites = s->of->count, tensors = s->updates->model->count;
    s->tensors = FX_NEW(&s->arena, size_t, tensors);
    s->starts = FX_NEW(&s->arena, size_t, tensors + 1);
    s->lengths = FX_NEW(&s->arena, double, tensors *sites);
    s->sizes = FX_NEW(&s->arena, double, sites);
    s->sorted = FX_NEW(&s->arena, double, sites);
    if (!s->tensors || !s->starts || !s->lengths || !s->sizes || !s->sorted)
        return fx_out_of_memory(err);
    if (!find_moved_tensors(s))
        return FX_OK;
    FX_TRY(take_rows(s, err));
    mark_unchanged_and_copies(s);
    if (!s->of->base)
        FX_TRY(recentre(s, err));
    find_sizes_and_tensors(s);
    if (!s->of->base && sort_voices(s, s->sizes) == 2)
        return mark_larger_of_two(s, err);
    mark_too_large(s);
    return mark_opposed(s, err);
}

fx_status fx_report_sites(fx_site_report *reports, const fx_updates *updates,
                          const fx_aggregation *of, fx_error *err)
{
    for (size_t i = 0; i < of->count; i++) {
        double norm = fx_updates_norm(updates, i);
        reports[i] = (fx_site_report){.weight = of->weights[i],
                                      .norm = norm,
                                      .cosine = NAN,
                                      .clipped = of->base && of->clip > 0 && norm > of->clip};
    }
    survey s = {.reports = reports, .updates = updates, .of = of};
    fx_status st = judge(&s, err);
    fx_arena_release(&s.arena);
    return st;
}

static FX_PRINTF(2, 3) void append(fx_site_sentence *sentence, const char *fmt, ...)
{
    size_t used = strlen(sentence->text);
    va_list args;
    va_start(args, fmt);
    vsnprintf(sentence->text + used, sizeof sentence->text - used, fmt, args);
    va_end(args);
}

fx_site_sentence fx_report_sentence(const fx_site_report *reports, size_t site,
                                    const fx_aggregation *of)
{
    const fx_site_report *report = &reports[site];
    fx_site_sentence sentence = {""};
    for (unsigned mark = 1; mark <= report->marks; mark <<= 1) {
        if (!(report->marks & mark))
            continue;
        if (sentence.text[0])
            append(&sentence, ", and ");
        else
            append(&sentence, "'%s' ", of->sites[site]->path);
        if (mark == FX_SITE_TOO_LARGE)
            append(&sentence, "is far too large (%.3g times the usual, most of all in '%s')",
                   report->times_usual, report->tensor ? report->tensor : "");
        else if (mark == FX_SITE_OPPOSED)
            append(&sentence, "is opposed to the other sites (cosine %.2f)", report->cosine);
        else if (mark == FX_SITE_UNCHANGED)
            append(&sentence, "is unchanged from the base");
        else
            append(&sentence, "is a copy of '%s'", of->sites[report->copy_of]->path);
    }
    return sentence;
}
