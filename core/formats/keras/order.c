/* Finds the order of get_weights() for a legacy .h5. Within each of the model's layers, the file
 * has the trainable weights first and the rest after them, and does not say where the rest begin.
 * So this tries each such cut and each way to merge the two lists, and keeps what agrees with the
 * model's config and with the shapes of the arrays. */
#include "core/formats/keras/file.h"

#ifdef FX_HDF5_LIBRARY
#include "core/formats/keras/config.h"

/* Several times what the largest of Keras's own models need. Past these, the order is unknown. */
enum { MOST_RUNS = 4000, MOST_STEPS = 1 << 24 };

/* Neighbours in the file that are of one innermost layer. */
typedef struct run {
    size_t first, count;
    const char *path;       /* Of the first. */
    const struct run *rest; /* The same layer again, as with the statistics of a batch norm. */
    bool is_rest, has_statistic;
    size_t rank, matches; /* Its layer's place in the config, and how many layers there match. */
} run;

/* For one of the model's own layers. */
typedef struct {
    const fx_model *model;
    const fx_tensor *const *arrays; /* Optional. One for each of the layer's weights. */
    size_t first, count;            /* Those weights, in the model. */
    run *runs;
    size_t run_count, cut, steps;
    bool is_ranked;        /* The config places every run. */
    size_t *trial, *order; /* Positions in the model. */
    bool is_found, is_unclear;
} search;

static size_t folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) : 0;
}

static bool same_folder(const char *a, const char *b)
{
    return folder_length(a) == folder_length(b) && memcmp(a, b, folder_length(a)) == 0;
}

static void find_runs(search *s)
{
    const fx_keras_entry *entries = ((const fx_keras_file *)s->model->state)->entries;
    for (size_t i = s->first; i < s->first + s->count; i++) {
        if (i == s->first || !same_folder(entries[i - 1].weight, entries[i].weight))
            s->runs[s->run_count++] = (run){.first = i, .path = entries[i].weight};
        run *last = &s->runs[s->run_count - 1];
        last->count++;
        last->has_statistic |= s->model->tensors[i].role == FX_ROLE_STATISTIC;
    }
}

static void pair_runs(search *s)
{
    for (run *later = s->runs; later < s->runs + s->run_count; later++) {
        for (run *earlier = s->runs; earlier < later && !later->is_rest; earlier++) {
            later->is_rest = same_folder(earlier->path, later->path);
            earlier->rest = later->is_rest ? later : earlier->rest;
        }
    }
}

static const char *name_of(const json_t *layer)
{
    const char *name = json_string_value(fx_keras_setting(layer, "name"));
    return name ? name : "";
}

/* NULL unless it is a model of a class whose config lists its layers in order. */
static const json_t *layers_of(const json_t *layer)
{
    bool is_model = fx_word_in(fx_keras_class(layer).text, "sequential functional model");
    return is_model ? fx_keras_setting(layer, "layers") : NULL;
}

static void rank_by(search *s, const json_t *layers, size_t *rank)
{
    for (size_t i = 0; i < json_array_size(layers); i++, ++*rank) {
        const json_t *layer = json_array_get(layers, i), *inner = layers_of(layer);
        const char *name = name_of(layer);
        rank_by(s, inner, rank);
        for (run *r = s->runs; !inner && r < s->runs + s->run_count; r++) {
            if (fx_keras_find_folder(r->path, name)) {
                r->rank = *rank;
                r->matches++;
            }
        }
    }
}

static void rank_runs(search *s, const json_t *config, const char *name)
{
    const json_t *layers = layers_of(config);
    for (size_t i = 0; i < json_array_size(layers); i++)
        if (fx_streq(name_of(json_array_get(layers, i)), name))
            rank_by(s, layers_of(json_array_get(layers, i)), &(size_t){0});
    s->is_ranked = true;
    for (size_t i = 0; i < s->run_count; i++)
        s->is_ranked &= s->runs[i].matches == 1;
}

/* The place, from 1, of a part of one of Keras's own layers; or 0. */
static size_t part_rank(const char *path)
{
    static const char *const parts[] = {"forward_", "backward_", "query/",           "key/",
                                        "gate/",    "value/",    "attention_output/"};
    for (size_t i = 0; i < FX_COUNT(parts); i++)
        if (fx_starts_with(path, parts[i]))
            return i + 1;
    return 0;
}

static bool are_parts_in_order(const char *a, const char *b)
{
    size_t shared = 0;
    for (size_t i = 0; a[i] && a[i] == b[i]; i++)
        shared = a[i] == '/' ? i + 1 : shared;
    return part_rank(a + shared) && part_rank(a + shared) < part_rank(b + shared);
}

/* A user's own layer may have such parts in any order, so they count only if the file agrees. */
static bool must_precede(const search *s, const run *a, const run *b)
{
    if (s->is_ranked && a->rank != b->rank)
        return a->rank < b->rank;
    return a < b && are_parts_in_order(a->path, b->path);
}

/* Puts tensors into the trial at `at`. False if the arrays there have other shapes. */
static bool try_tensors(search *s, size_t at, size_t first, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (s->arrays && !fx_tensor_same_shape(s->arrays[at + i], &s->model->tensors[first + i]))
            return false;
        s->trial[at + i] = first + i;
    }
    return true;
}

static void keep_trial(search *s)
{
    s->is_unclear |= s->is_found && memcmp(s->order, s->trial, s->count * sizeof *s->order) != 0;
    s->is_found = true;
    memcpy(s->order, s->trial, s->count * sizeof *s->order);
}

/* `rival` is the next of the other list. It and `last` may be NULL. */
static bool try_run(search *s, size_t at, const run *next, const run *last, const run *rival)
{
    return !(last && must_precede(s, next, last)) && !(rival && must_precede(s, rival, next)) &&
           try_tensors(s, at, next->first, next->count);
}

/* `head` and `tail` count the runs that were taken from before the cut, and from after it. */
static void merge(search *s, size_t head, size_t tail, size_t at, const run *last)
{
    const run *trainable = head < s->cut ? &s->runs[head] : NULL;
    const run *other = s->cut + tail < s->run_count ? &s->runs[s->cut + tail] : NULL;
    s->is_unclear |= ++s->steps > MOST_STEPS;
    if (s->is_unclear)
        return;
    if (!trainable && !other)
        keep_trial(s);
    if (trainable && !trainable->is_rest && try_run(s, at, trainable, last, other)) {
        size_t end = at + trainable->count;
        if (!trainable->rest)
            merge(s, head + 1, tail, end, trainable);
        else if (trainable->rest == other && try_tensors(s, end, other->first, other->count))
            merge(s, head + 1, tail + 1, end + other->count, trainable);
    }
    if (other && !other->rest && !other->is_rest && try_run(s, at, other, last, trainable))
        merge(s, head, tail + 1, at + other->count, other);
}

/* If nothing fits, this leaves the order of the file, and the caller finds the shape at fault. */
static bool order_layer(search *s, const json_t *config, const char *name)
{
    for (size_t i = 0; i < s->count; i++)
        s->order[i] = s->first + i;
    find_runs(s);
    if (s->run_count == 1 || s->run_count > MOST_RUNS)
        return s->run_count == 1;
    pair_runs(s);
    rank_runs(s, config, name);
    /* Keras 2 lists the weights of a layer that is no model as the file does. */
    if (!s->is_ranked && try_tensors(s, 0, s->first, s->count))
        keep_trial(s);
    for (s->cut = 0; s->cut <= s->run_count; s->cut++) {
        merge(s, 0, 0, 0, NULL);
        if (s->cut < s->run_count && s->runs[s->cut].has_statistic)
            break; /* That is never trainable. */
    }
    return !s->is_unclear;
}

static fx_status refuse(const fx_model *model, const char *layer, fx_error *err)
{
    const fx_keras_file *keras = model->state;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        keras->config ? "in Python, call model.set_weights(arrays) and save the model"
                      : "give an .h5 of the whole model, from model.save(); or in Python, call "
                        "model.set_weights(arrays)",
        "'%s' does not record the order of the weights in '%s', which depends on what was frozen",
        model->path, layer);
}

static fx_status order_layers(const fx_model *model, const fx_tensor *const *arrays,
                              const json_t *config, size_t *order, fx_arena *arena, fx_error *err)
{
    const fx_keras_file *keras = model->state;
    run *runs = FX_NEW(arena, run, model->count);
    size_t *trial = FX_NEW(arena, size_t, model->count);
    if (!runs || !trial)
        return fx_out_of_memory(err);

    /* The model's own weights are last in the file. Keras 3 lists them first. */
    size_t start = model->count;
    while (keras->is_keras3 && start &&
           fx_streq(keras->entries[start - 1].layer, FX_KERAS_OWN_WEIGHTS))
        start--;
    for (size_t at = 0; at < model->count;) {
        search s = {.model = model,
                    .arrays = arrays ? arrays + at : NULL,
                    .first = (start + at) % model->count,
                    .runs = runs,
                    .trial = trial,
                    .order = order + at};
        const char *layer = keras->entries[s.first].layer;
        while (s.first + s.count < model->count && keras->entries[s.first + s.count].layer == layer)
            s.count++;
        if (!order_layer(&s, config, layer))
            return refuse(model, layer, err);
        at += s.count;
    }
    return FX_OK;
}

fx_status fx_keras_order_arrays(const fx_model *model, const fx_tensor *const *arrays,
                                size_t *order, fx_error *err)
{
    const fx_keras_file *keras = model->state;
    if (!keras->entries)
        return FX_OK;
    json_t *config = NULL;
    fx_arena arena = {0};
    fx_status st = FX_OK;
    if (keras->config)
        st = fx_keras_parse_config(&config, fx_span_of(keras->config), err);
    if (st != FX_ERR_NOMEM) /* A config that is not JSON only tells nothing. */
        st = order_layers(model, arrays, config, order, &arena, err);
    json_decref(config);
    fx_arena_release(&arena);
    return st;
}

#endif
