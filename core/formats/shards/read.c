/* Reads a model in several safetensors or PyTorch files: shards, or modules. */
#include "core/base/json.h"
#include "core/base/limits.h"
#include "core/base/path.h"
#include "core/formats/format.h"
#include "core/formats/shards/shards.h"
#include "core/model/metadata.h"

typedef struct {
    const char *name;
    fx_model *model;
} shard;

typedef struct {
    shard *shards;
    size_t count;
    bool are_modules;
} shard_set;

/* A tensor's `detail`. */
typedef struct {
    const fx_model *shard;
    const fx_tensor *tensor;
} origin;

static int probe(fx_span head)
{
    return fx_json_mentions(head, "\"weight_map\"") || fx_json_mentions(head, "\"total_size\"") ? 70
                                                                                                : 0;
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    const origin *from = reader->tensor->detail;
    return fx_reader_pass_on(reader, from->shard, from->tensor, err);
}

static void close_shards(void *state)
{
    const shard_set *set = state;
    for (size_t i = 0; i < set->count; i++)
        fx_model_free(set->shards[i].model);
}

static const fx_model_class shards_class = {
    .open = open_reader, .release = close_shards, .is_derived = true};

size_t fx_shard_count(const fx_model *model)
{
    return model->class == &shards_class ? ((const shard_set *)model->state)->count : 0;
}

const fx_model *fx_shard_at(const fx_model *model, size_t position, const char **name)
{
    const shard *found = &((const shard_set *)model->state)->shards[position];
    *name = found->name;
    return found->model;
}

const char *fx_shard_tensor_name(const fx_model *model, size_t position, const fx_tensor *tensor,
                                 fx_arena *arena)
{
    const shard_set *set = model->state;
    const char *file = set->shards[position].name, *slash = strrchr(file, '/');
    return set->are_modules && slash
               ? fx_arena_printf(arena, "%.*s.%s", (int)(slash - file), file, tensor->name)
               : tensor->name;
}

static fx_status read_shard(fx_model *part, const fx_read_options *options, fx_error *err)
{
    uint8_t bytes[FX_PROBE_SIZE];
    part->size = part->input.size;
    fx_span head = {bytes, FX_MIN(part->size, sizeof bytes)};
    FX_TRY(fx_input_read(&part->input, 0, bytes, head.size, err));
    const fx_format *format = fx_format_pytorch.probe(head) > fx_format_safetensors.probe(head)
                                  ? &fx_format_pytorch
                                  : &fx_format_safetensors;
    if (head.size && !format->probe(head) && fx_describe_foreign(head, err))
        return FX_ERR_DATA;
    part->format = format->name;
    FX_TRY(format->read(part, options, err));
    return part->omission_count ? fx_omission_refuse(part->omissions, err)
                                : fx_model_index_names(part, err);
}

static fx_status find_shard(fx_model *model, const char *name, const fx_read_options *options,
                            const fx_model **found, fx_error *err)
{
    shard_set *set = model->state;
    for (size_t i = set->count; i--;) {
        *found = set->shards[i].model;
        if (fx_streq(set->shards[i].name, name))
            return FX_OK;
    }
    if (name[0] == '/' || fx_starts_with(name, "../") || strstr(name, "/../"))
        return fx_fail_with_hint(err, FX_ERR_DATA, "keep the shards beside their index",
                                 "the shard '%s' is outside its folder", name);

    const char *folder = fx_path_parent(&model->arena, model->path);
    const char *path = folder ? fx_path_join(&model->arena, folder, name) : NULL;
    shard *shards = fx_arena_grow(&model->arena, set->shards, set->count, sizeof *shards);
    if (!path || !shards)
        return fx_out_of_memory(err);
    set->shards = shards;
    shard *added = &shards[set->count++];
    added->name = path + strlen(path) - strlen(name);
    FX_TRY(fx_model_new(&added->model, path, err));
    FX_TRY(fx_input_open(&added->model->input, path, err));
    fx_context_add_input(options->ctx, added->model->input.fd);
    fx_status st = read_shard(added->model, options, err);
    *found = added->model;
    model->size += added->model->size;
    model->format = added->model->format;
    model->has_round = added->model->has_round;
    model->round = added->model->round;
    if (st == FX_OK)
        st = fx_metadata_update(model, added->model->metadata, err);
    return fx_wrap(err, st, "shard '%s'", path);
}

static fx_status omit_unlisted(fx_model *model, const json_t *map, const fx_context *ctx,
                               fx_error *err)
{
    const shard_set *set = model->state;
    size_t stored = 0;
    for (size_t i = 0; i < set->count; i++) {
        const fx_model *part = set->shards[i].model;
        stored += part->count;
        for (size_t j = 0; j < part->count; j++)
            if (!json_object_get(map, part->tensors[j].name))
                FX_TRY(
                    fx_model_omit(model,
                                  (fx_omission){part->tensors[j].name,
                                                "it is in a shard, but the index does not list it",
                                                "add it to 'weight_map'"},
                                  err));
    }
    size_t copies = stored - model->count - model->omission_count;
    return copies ? fx_warn_or_reject(ctx, err,
                                      "the shards of '%s' repeat %zu tensor%s; the copies that it "
                                      "does not list are left out",
                                      model->path, copies, fx_plural(copies))
                  : FX_OK;
}

static fx_status find_twins(fx_model *model, fx_error *err)
{
    FX_TRY(fx_model_index_names(model, err));
    size_t *twins = FX_NEW(&model->arena, size_t, model->count);
    if (!twins)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < model->count; i++) {
        const origin *from = model->tensors[i].detail;
        const fx_model *part = from->shard;
        const fx_tensor *twin =
            part->twins ? fx_model_find(
                              model, part->tensors[part->twins[from->tensor - part->tensors]].name)
                        : NULL;
        bool is_same = twin && ((const origin *)twin->detail)->shard == part;
        twins[i] = is_same ? (size_t)(twin - model->tensors) : i;
        if (twins[i] != i)
            model->twins = twins;
    }
    return FX_OK;
}

static fx_status read_map(fx_model *model, json_t *map, const fx_read_options *options,
                          fx_error *err)
{
    if (!json_is_object(map))
        return fx_reject(err, "it has no 'weight_map'");
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *name = json_object_iter_key(at),
                   *file = json_string_value(json_object_iter_value(at));
        origin *from = FX_NEW(&model->arena, origin, 1);
        if (!from || !file)
            return from ? fx_reject(err, "it names no shard for tensor '%s'", name)
                        : fx_out_of_memory(err);
        FX_TRY(find_shard(model, file, options, &from->shard, err));
        from->tensor = fx_model_find(from->shard, name);
        if (!from->tensor)
            return fx_reject(err, "tensor '%s' is not in its shard '%s'", name, file);
        fx_tensor tensor = *from->tensor;
        tensor.detail = from;
        FX_TRY(fx_model_add(model, &tensor, err));
    }
    FX_TRY(find_twins(model, err));
    return omit_unlisted(model, map, options->ctx, err);
}

static fx_status read_model(fx_model *model, const fx_read_options *options, fx_error *err)
{
    if (model->size > FX_MAX_HEADER)
        return fx_reject(err, "it is larger than the limit of %d bytes for an index",
                         FX_MAX_HEADER);
    model->class = &shards_class;
    model->state = FX_NEW(&model->arena, shard_set, 1);

    fx_buf text = {0};
    json_t *index = NULL;
    fx_status st = model->state ? fx_input_append(&model->input, 0, model->size, &text, err)
                                : fx_out_of_memory(err);
    if (st == FX_OK)
        st = fx_json_parse(&index, fx_buf_span(&text), err);
    if (st == FX_OK)
        st = read_map(model, json_object_get(index, "weight_map"), options, err);
    json_decref(index);
    fx_buf_release(&text);
    return st;
}

fx_status fx_modules_read(fx_model *model, fx_folder_files files, const fx_read_options *options,
                          fx_error *err)
{
    model->state =
        fx_arena_copy(&model->arena, &(shard_set){.are_modules = true}, sizeof(shard_set));
    if (!model->state)
        return fx_out_of_memory(err);
    model->class = &shards_class;
    for (size_t i = 0; i < files.count; i++) {
        const fx_model *part;
        FX_TRY(find_shard(model, files.names[i], options, &part, err));
        for (const fx_tensor *t = part->tensors; t < part->tensors + part->count; t++) {
            fx_tensor tensor = *t;
            tensor.name = fx_shard_tensor_name(model, i, t, &model->arena);
            tensor.detail = fx_arena_copy(&model->arena, &(origin){part, t}, sizeof(origin));
            FX_TRY(tensor.name && tensor.detail ? fx_model_add(model, &tensor, err)
                                                : fx_out_of_memory(err));
        }
    }
    return find_twins(model, err);
}

static fx_status check_output_name(const char *path, fx_error *err)
{
    if (!fx_ends_with(path, FX_INDEX_SUFFIX))
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_USAGE,
        FX_HINT("name one .safetensors file, and give %s", fx_option("max_shard_size")),
        "'%s' is named like an index, which fx names itself when it writes shards", path);
}

const fx_format fx_format_shards = {
    .name = "safetensors",
    .aliases = "",
    .extensions = "",
    .probe = probe,
    .read = read_model,
    .check_output_name = check_output_name,
};
