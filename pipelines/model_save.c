/* Writes a model as one file, as shards, or as a copy of a template's folder. */
#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/base/json.h"
#include "core/base/path.h"
#include "core/formats/shards/adapter.h"
#include "core/formats/shards/retype.h"
#include "core/formats/shards/shards.h"
#include "core/model/metadata.h"
#include "core/model/view.h"
#include "pipelines/model_file.h"

/* Files that are committed together, in this order. */
typedef struct {
    const fx_format *format;
    fx_write_options options;
    fx_readers readers;
    const fx_tensor *retyped; /* Set if the copy of a folder has another dtype. */
    uint64_t raw_size;
    fx_arena arena;
    fx_outfile **outs;
    size_t count;
    fx_folder_files written;
    const char **new_folders;
    size_t new_folder_count;
    fx_error *err;
} batch;

static fx_status choose_metadata(fx_model *stored, const fx_write_options *options, fx_error *err)
{
    const fx_model *template = options->template;
    const char *config = fx_adapter_config_of(stored);
    if (template)
        fx_metadata_share(stored, template);
    /* A config goes with the values, and stands in one place: in its own file, if it has one. */
    bool has_own_file = options->adapter_config || fx_template_is_folder(template);
    if (config || has_own_file)
        FX_TRY(fx_metadata_set(stored, FX_ADAPTER_CONFIG, has_own_file ? NULL : config, err));
    if (template && template->has_round && !stored->has_round && !stored->round) {
        stored->has_round = true;
        stored->round = template->round;
    }
    return fx_metadata_update(stored, options->metadata, err);
}

static fx_status write_model(const fx_model *model, fx_outfile *out, const fx_format *format,
                             const fx_write_options *options, fx_error *err)
{
    fx_model *stored = NULL;
    fx_status st = fx_view_new(&stored, model, err);
    if (st == FX_OK)
        st = choose_metadata(stored, options, err);
    if (st == FX_OK)
        st = fx_metadata_take_map(stored, format == &fx_format_pbuf ? model : NULL, err);
    if (st != FX_OK)
        goto done;
    fx_view_refuse_overflow(stored);
    for (size_t i = 0; format->stored_dtype && !options->template && i < stored->count; i++)
        stored->tensors[i].dtype = format->stored_dtype(&model->tensors[i], options);

    if (options->template && format->fill)
        st = format->fill(stored, out, options, err);
    else
        st = format->write(stored, out, options, err);
    if (st == FX_OK)
        fx_view_report_casts(stored, options->ctx);
done:
    fx_model_free(stored);
    return st;
}

static fx_status add_slot(batch *b, fx_outfile *out)
{
    fx_outfile **outs = fx_arena_grow(&b->arena, b->outs, b->count, sizeof(fx_outfile *));
    if (!outs)
        return fx_out_of_memory(b->err);
    b->outs = outs;
    outs[b->count++] = out;
    return FX_OK;
}

/* The cache names a file by its checksum, and every program on the machine trusts it. */
static fx_status spare_hub_cache(batch *b, const char *path)
{
    char real[PATH_MAX];
    const char *parent = fx_path_parent(&b->arena, path);
    if (!parent)
        return fx_out_of_memory(b->err);
    if ((!realpath(path, real) && !realpath(parent, real)) ||
        (fnmatch("*/models--*/blobs/*", real, 0) && fnmatch("*/models--*/snapshots/*", real, 0)))
        return FX_OK;
    return fx_fail_with_hint(
        b->err, FX_ERR_DATA, "write to a folder of your own",
        "'%s' leads into Hugging Face's cache, which must stay as it was downloaded", path);
}

static fx_status note_written(batch *b, const char *path)
{
    const char **names =
        fx_arena_grow(&b->arena, b->written.names, b->written.count, sizeof *names);
    if (!names)
        return fx_out_of_memory(b->err);
    names[b->written.count++] = path;
    b->written.names = names;
    return FX_OK;
}

static fx_status add_file(batch *b, const char *path, fx_readers readers, fx_outfile **out)
{
    if (b->count)
        FX_TRY(fx_outfile_finish(b->outs[b->count - 1], b->err));
    FX_TRY(path ? add_slot(b, NULL) : fx_out_of_memory(b->err));
    FX_TRY(spare_hub_cache(b, path));
    FX_TRY(note_written(b, path));
    fx_outfile_options options = {
        .replace = b->options.replace, .seeks = b->format->seeks, .readers = readers};
    FX_TRY(fx_outfile_new(&b->outs[b->count - 1], path, options, b->err));
    *out = b->outs[b->count - 1];
    return FX_OK;
}

static fx_status add_model(batch *b, const fx_model *model, const char *path)
{
    fx_outfile *out;
    FX_TRY(add_file(b, path, b->readers, &out));
    return write_model(model, out, b->format, &b->options, b->err);
}

bool fx_needs_shards(const fx_model *model, uint64_t max_shard_size)
{
    return max_shard_size && model->count > 1 && fx_model_raw_size(model) > max_shard_size;
}

/* A tensor is never cut, so one that is too large has a shard to itself. */
static size_t shard_end(const fx_model *model, size_t start, uint64_t limit)
{
    uint64_t size = fx_tensor_size(&model->tensors[start]);
    size_t end = start + 1;
    while (end < model->count && (size += fx_tensor_size(&model->tensors[end])) <= limit)
        end++;
    return end;
}

static fx_status add_shards(batch *b, const fx_model *model, fx_model *part, const char *path,
                            fx_buf *index)
{
    uint64_t limit = b->options.max_shard_size;
    const char *extension = fx_path_extension(path);
    size_t total = 0;
    for (size_t at = 0; at < model->count; at = shard_end(model, at, limit))
        total++;

    fx_buf_printf(index, "{\n  \"metadata\": {\"total_size\": %" PRIu64 "},\n  \"weight_map\": {",
                  fx_model_raw_size(model));
    for (size_t at = 0, number = 1; at < model->count; number++) {
        const char *shard = fx_arena_printf(&b->arena, "%.*s-%05zu-of-%05zu%s",
                                            (int)(strlen(path) - strlen(extension)), path, number,
                                            total, extension);
        if (!shard)
            return fx_out_of_memory(b->err);
        part->count = 0;
        for (size_t end = shard_end(model, at, limit); at < end; at++) {
            fx_buf_puts(index, at ? ",\n    " : "\n    ");
            fx_json_string(index, fx_view_append(part, &model->tensors[at])->name);
            fx_buf_puts(index, ": ");
            fx_json_string(index, fx_path_base(shard));
        }
        FX_TRY(add_model(b, part, shard));
    }
    fx_buf_puts(index, "\n  }\n}\n");

    fx_outfile *out;
    FX_TRY(add_file(b, fx_arena_printf(&b->arena, "%s" FX_INDEX_SUFFIX, path), b->readers, &out));
    return fx_outfile_drain(out, index, b->err);
}

bool fx_template_is_folder(const fx_model *template)
{
    return template && (template->folder || fx_shard_count(template));
}

/* Remembers the folders that it made, to take them back after a failure. */
static fx_status make_folder(batch *b, const char *path)
{
    if (!path)
        return fx_out_of_memory(b->err);
    if (fx_path_exists(path))
        return FX_OK;
    const char *parent = fx_path_parent(&b->arena, path);
    if (!parent || !fx_streq(parent, path))
        FX_TRY(make_folder(b, parent));
    const char **folders =
        fx_arena_grow(&b->arena, b->new_folders, b->new_folder_count, sizeof *folders);
    if (!folders)
        return fx_out_of_memory(b->err);
    b->new_folders = folders;
    folders[b->new_folder_count++] = path;
    return fx_path_make_folder(path, b->err);
}

static fx_status place_in(batch *b, const char *folder, const char *name, const char **path)
{
    *path = fx_path_join(&b->arena, folder, name);
    return make_folder(b, *path ? fx_path_parent(&b->arena, *path) : NULL);
}

static fx_status add_copy(batch *b, const char *from, const char *folder, const char *name)
{
    const char *path;
    fx_outfile *out;
    fx_input input = {0};
    FX_TRY(from ? place_in(b, folder, name, &path) : fx_out_of_memory(b->err));
    FX_TRY(fx_input_open(&input, from, b->err));
    fx_status st = add_file(b, path, fx_readers_of(input.fd, b->readers), &out);
    bool states_dtype = fx_streq(name, "config.json") || fx_ends_with(name, FX_INDEX_SUFFIX);
    if (st == FX_OK)
        st = b->retyped && states_dtype
                 ? fx_copy_retyped(&input, b->retyped->dtype, b->raw_size, out, b->err)
                 : fx_copy_bytes(&input, 0, input.size, out, b->err);
    fx_input_release(&input);
    return st;
}

static fx_status add_adapter_config(batch *b, const char *folder)
{
    const char *text = b->options.adapter_config, *path;
    fx_outfile *out;
    FX_TRY(folder ? place_in(b, folder, FX_ADAPTER_CONFIG, &path) : fx_out_of_memory(b->err));
    FX_TRY(add_file(b, path, b->readers, &out));
    return fx_outfile_write(out, text, strlen(text), b->err);
}

static bool is_own_file(const fx_model *template, const char *name)
{
    const char *own = fx_path_base(template->path);
    for (size_t i = 0; !fx_streq(own, name) && i < fx_shard_count(template); i++)
        fx_shard_at(template, i, &own);
    return fx_streq(own, name);
}

static fx_status add_other_files(batch *b, const fx_model *template, const char *folder)
{
    fx_folder_files others, weights;
    FX_TRY(fx_folder_list(template->folder, &b->arena, &others, &weights, b->err));
    for (size_t i = 0; i < weights.count; i++)
        if (!is_own_file(template, weights.names[i]))
            fx_warn(b->options.ctx, "'%s' of '%s' is left out, since it would have the old weights",
                    weights.names[i], template->folder);
    fx_line left_out = {""};
    for (size_t i = 0; i < others.count; i++) {
        const char *name = others.names[i];
        if (is_own_file(template, name) ||
            (b->options.adapter_config && fx_streq(name, FX_ADAPTER_CONFIG)))
            continue;
        if (fx_folder_file_describes_model(name))
            FX_TRY(add_copy(b, fx_path_join(&b->arena, template->folder, name), folder, name));
        else
            fx_line_add(&left_out, ", ", "%s", name);
    }
    if (left_out.text[0])
        fx_warn(b->options.ctx, "these files of '%s' are no part of a model, and are left out: %s",
                template->folder, left_out.text);
    return FX_OK;
}

static fx_status add_folder(batch *b, const fx_model *model, fx_model *part, const char *folder)
{
    const fx_model *template = b->options.template;
    const char *name = fx_path_base(template->path), *shard_name, *path;
    b->retyped = fx_first_retyped(model, template);
    b->raw_size = fx_model_raw_size(model);
    if (template->folder)
        FX_TRY(add_other_files(b, template, folder));
    if (!fx_shard_count(template)) {
        FX_TRY(place_in(b, folder, name, &path));
        return add_model(b, model, path);
    }
    for (size_t i = 0; i < fx_shard_count(template); i++) {
        const fx_model *shard = fx_shard_at(template, i, &shard_name);
        part->count = 0;
        for (size_t j = 0; j < shard->count; j++) {
            const char *known_as = fx_shard_tensor_name(template, i, &shard->tensors[j], &b->arena);
            if (!known_as)
                return fx_out_of_memory(b->err);
            const fx_tensor *tensor = fx_model_find(model, known_as);
            if (!tensor || (b->format->fill && tensor->dtype != shard->tensors[j].dtype) ||
                !fx_tensor_same_shape(tensor, &shard->tensors[j]))
                return fx_fail_with_hint(b->err, FX_ERR_DATA, "save the template again",
                                         "the shards of '%s' disagree about tensor '%s'",
                                         template->path, shard->tensors[j].name);
            fx_view_append(part, tensor)->name = shard->tensors[j].name;
        }
        b->options.template = shard;
        FX_TRY(place_in(b, folder, shard_name, &path));
        FX_TRY(add_model(b, part, path));
    }
    bool has_index =
        !fx_path_same_file(template->path, fx_shard_at(template, 0, &shard_name)->path);
    return has_index ? add_copy(b, template->path, folder, name) : FX_OK;
}

static fx_status add_files(batch *b, const fx_model *model, const char *path)
{
    bool is_folder = fx_template_is_folder(b->options.template);
    if (b->options.adapter_config)
        FX_TRY(add_adapter_config(b, is_folder ? path : fx_path_parent(&b->arena, path)));
    if (!is_folder && !fx_needs_shards(model, b->options.max_shard_size))
        return add_model(b, model, path);
    fx_model *part = NULL;
    fx_buf index = {0};
    fx_status st = fx_view_new(&part, model, b->err);
    if (st == FX_OK)
        st =
            is_folder ? add_folder(b, model, part, path) : add_shards(b, model, part, path, &index);
    fx_buf_release(&index);
    fx_model_free(part);
    return st;
}

static fx_status commit(batch *b)
{
    if (b->options.before_commit)
        FX_TRY(b->options.before_commit(b->options.user, b->err));
    size_t own = b->count, others = b->options.companion_count;
    if (!others)
        return b->count == 1 ? fx_outfile_commit(b->outs[0], b->err)
                             : fx_outfile_commit_all(b->outs, b->count, b->err);
    for (size_t i = 0; i < others; i++)
        FX_TRY(add_slot(b, NULL));
    b->count = own; /* The companions' owner frees them. */
    memmove(b->outs + others, b->outs, own * sizeof(fx_outfile *));
    memcpy(b->outs, b->options.companions, others * sizeof(fx_outfile *));
    fx_status st = fx_outfile_commit_all(b->outs, own + others, b->err);
    memmove(b->outs, b->outs + others, own * sizeof(fx_outfile *));
    return st;
}

typedef struct {
    char text[NAME_MAX + 1];
} file_name;

/* The name of the one file for which a shard or an index stands. Any other name stays. */
static file_name unsharded(const char *name)
{
    enum { NUMBERS = sizeof "-00001-of-00002" - 1 };
    file_name whole;
    const char *extension = fx_path_extension(name);
    size_t stem = strlen(name) - strlen(extension);
    if (fx_ends_with(name, FX_INDEX_SUFFIX)) {
        stem = strlen(name) - strlen(FX_INDEX_SUFFIX);
        extension = "";
    } else if (stem >= NUMBERS &&
               fnmatch("-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*",
                       name + stem - NUMBERS, 0) == 0) {
        stem -= NUMBERS;
    }
    snprintf(whole.text, sizeof whole.text, "%.*s%s", (int)stem, name, extension);
    return whole;
}

static bool was_written(const batch *b, const char *path)
{
    for (size_t i = 0; i < b->written.count; i++)
        if (fx_path_same_file(b->written.names[i], path))
            return true;
    return false;
}

/* A loader could take what is left of the model that `path` replaces: its file, shards or index,
 * and with a `kind`, those of that kind in another format. */
static fx_status remove_old_forms(batch *b, const char *path, const char *kind)
{
    const char *parent = path ? fx_path_parent(&b->arena, path) : NULL;
    if (!parent)
        return fx_out_of_memory(b->err);
    fx_status st = FX_OK;
    const char *name = fx_path_base(path);
    file_name own = unsharded(name);
    if (!fx_ends_with(name, FX_INDEX_SUFFIX) && !fx_streq(own.text, name))
        return FX_OK; /* One shard does not replace the others. */
    DIR *folder = opendir(parent);
    for (const struct dirent *entry; folder && st == FX_OK && (entry = readdir(folder));) {
        char old[PATH_MAX];
        file_name whole = unsharded(entry->d_name);
        if ((kind ? fx_weights_kind(whole.text) == kind : fx_streq(whole.text, own.text)) &&
            snprintf(old, sizeof old, "%s/%s", parent, entry->d_name) < PATH_MAX &&
            fx_path_is_file(old) && !was_written(b, old) && unlink(old) != 0)
            st = fx_fail_errno(b->err, FX_ERR_IO,
                               "it is written, but the old '%s' cannot be removed", old);
    }
    if (folder)
        closedir(folder);
    return st;
}

static fx_status remove_old_model(batch *b, const char *path, const fx_model *template)
{
    if (!fx_template_is_folder(template))
        return remove_old_forms(b, path, NULL);
    if (!template->folder || !fx_path_same_file(path, template->folder))
        return remove_old_forms(b, fx_path_join(&b->arena, path, fx_path_base(template->path)),
                                NULL);
    /* The template would not have opened if its other format had weights of its own. */
    for (size_t i = 0; i < b->written.count; i++) {
        const char *kind = fx_weights_kind(fx_path_base(b->written.names[i]));
        if (kind)
            FX_TRY(remove_old_forms(b, b->written.names[i], kind));
    }
    return FX_OK;
}

bool fx_format_has_shards(const fx_format *format)
{
    return format == &fx_format_safetensors || format == &fx_format_pytorch;
}

fx_status fx_model_save(const fx_model *model, const char *path, const fx_format *format,
                        const fx_write_options *options, uint64_t *size, fx_error *err)
{
    batch b = {.format = format,
               .options = *options,
               .readers = fx_context_readers(options->ctx),
               .err = err};
    fx_status st = add_files(&b, model, path);
    if (st == FX_OK)
        st = commit(&b);
    if (st == FX_OK && options->replace && fx_format_has_shards(format))
        st = remove_old_model(&b, path, options->template);
    *size = 0;
    for (size_t i = 0; i < b.count; i++) {
        *size += st == FX_OK ? fx_outfile_size(b.outs[i]) : 0;
        fx_outfile_free(b.outs[i]);
    }
    while (st != FX_OK && b.new_folder_count)
        rmdir(b.new_folders[--b.new_folder_count]);
    fx_arena_release(&b.arena);
    return fx_wrap(err, st, "cannot save '%s'", path);
}
