/* The table of formats: opens a model by its content, and finds the format for an output. */
#include "pipelines/model_file.h"

#include "core/base/path.h"
#include "core/base/spool.h"
#include "core/formats/distcp/distcp.h"
#include "core/formats/shards/adapter.h"
#include "core/formats/tensor_db/tensor_db.h"
#include "pipelines/model_folder.h"
#include "pipelines/rounds/masks/header.h"

/* Those that cannot be written come last. */
static const fx_format *const formats[] = {
    &fx_format_pbuf,   &fx_format_pytorch,   &fx_format_safetensors, &fx_format_npz,
    &fx_format_keras,  &fx_format_xgboost,   &fx_format_npy,         &fx_format_shards,
    &fx_format_pickle, &fx_format_tensor_db, &fx_format_distcp,      NULL,
};

fx_status fx_check_secrecy(const fx_read_options *options, bool is_encrypted, fx_error *err)
{
    if (!options->encrypted_only || is_encrypted)
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("anyone could have written it; give its writer the same pipeline "
                "or, if you trust it, encrypt it with '%s model pack'",
                fx_program()),
        "it is not encrypted, and the pipeline says that all models are");
}

fx_status fx_check_is_model(const fx_read_options *options, const fx_model *model, fx_error *err)
{
    if (options->takes_uploads || !fx_is_masked_upload(model))
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("'%s model aggregate' sums the uploads of all sites into a model", fx_program()),
        "it is one site's masked upload, and holds only noise");
}

fx_status fx_require_order(const fx_model *model, fx_error *err)
{
    if (!model->unordered)
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("convert it with '%s model save', which says how to give it an order",
                fx_program()),
        "'%s' does not record the order of the layers in '%s'", model->path, model->unordered);
}

static fx_status read_index(fx_model *model, const fx_read_options *options, fx_error *err)
{
    uint8_t bytes[FX_PROBE_SIZE];
    fx_span head = {bytes, FX_MIN(model->size, sizeof bytes)};
    FX_TRY(fx_input_read(&model->input, 0, bytes, head.size, err));
    if (head.size == 0)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "its writer may have been stopped; look for another copy",
                                 "the file is empty");

    FX_TRY(fx_check_is_whole(model, err));
    const fx_format *best = &fx_format_pbuf;
    int best_score = 0;
    for (const fx_format *const *format = formats; *format; format++) {
        int score = (*format)->probe(head);
        if (score > best_score) {
            best = *format;
            best_score = score;
        }
    }
    model->format = best->name;
    if (best != &fx_format_pbuf) /* A proto shows only in its records whether it is encrypted. */
        FX_TRY(fx_check_secrecy(options, false, err));
    FX_TRY(best->read(model, options, err));
    FX_TRY(fx_check_is_model(options, model, err));
    if (best != &fx_format_pbuf)
        FX_TRY(fx_adapter_take_config(model, err));
    return fx_model_index_names(model, err);
}

fx_status fx_model_read_index(fx_model *model, const fx_read_options *options, fx_error *err)
{
    model->size = model->input.size;
    if (model->input.is_file && !options->is_state)
        fx_context_add_input(options->ctx, model->input.fd);
    fx_status st = fx_blame_damage(err, read_index(model, options, err));
    if (st == FX_OK && model->omission_count && !options->partial)
        st = fx_omission_refuse(model->omissions, err);
    return fx_wrap(err, st, "cannot read '%s'", model->path);
}

/* The N of FILE@N, unless a file has that whole name. */
static const char *round_in(const char *path)
{
    const char *at = strrchr(path, '@');
    bool is_number = at && at > path && at[1] && !at[1 + strspn(at + 1, "0123456789")];
    return is_number && !fx_path_exists(path) ? at + 1 : NULL;
}

static fx_status open_round(fx_model *model, const char *round, fx_read_options options,
                            fx_error *err)
{
    options.select = round;
    model->path =
        fx_arena_copy(&model->arena, model->path, strlen(model->path) - strlen(round) - 1);
    FX_TRY(model->path ? fx_input_open(&model->input, model->path, err) : fx_out_of_memory(err));
    fx_status st = fx_model_read_index(model, &options, err);
    if (model->format && !fx_streq(model->format, fx_format_tensor_db.name))
        return fx_fail_with_hint(err, FX_ERR_DATA, FX_HINT("leave out '@%s'", round),
                                 "'%s' is not a tensor.db, so it has no rounds to choose from",
                                 model->path);
    return st;
}

fx_status fx_model_open(fx_model **model, const char *path, const fx_read_options *options,
                        fx_error *err)
{
    FX_TRY(fx_model_new(model, path, err));
    const char *round = round_in(path);
    if (round)
        return open_round(*model, round, *options, err);
    if (fx_path_is_folder(path))
        return fx_model_read_folder(*model, options, err);
    FX_TRY(fx_input_open(&(*model)->input, (*model)->path, err));
    return fx_model_read_index(*model, options, err);
}

fx_status fx_model_open_stream(fx_model **model, const char *path, const fx_read_options *options,
                               fx_error *err)
{
    FX_TRY(fx_model_new(model, path, err));
    FX_TRY(fx_input_spool(&(*model)->input, path, err));
    return fx_model_read_index(*model, options, err);
}

const char *fx_format_name(size_t index)
{
    for (const fx_format *const *each = formats; *each && (*each)->write; each++)
        if (*each != &fx_format_pbuf && index-- == 0)
            return (*each)->name;
    return index == 0 ? fx_format_pbuf.name : NULL;
}

static fx_status find_by_name(const char *name, const fx_format **format, fx_error *err)
{
    fx_label lower = fx_label_lower(name);
    fx_line known = {""};
    fx_suggestion nearest = {.word = name};
    for (const fx_format *const *each = formats; *each && (*each)->write; each++) {
        *format = *each;
        if (fx_streq(lower.text, (*each)->name) || fx_word_in(lower.text, (*each)->aliases))
            return FX_OK;
        fx_suggest(&nearest, (*each)->name);
        fx_line_add(&known, ", ", "%s", (*each)->name);
    }
    fx_error_set(err, "unknown format '%s'", name);
    if (nearest.best)
        fx_error_hint(err, "did you mean '%s'?", nearest.best);
    else
        fx_error_hint(err, "the formats are %s", known.text);
    return FX_ERR_USAGE;
}

static fx_status find_by_extension(const char *path, const fx_format **format, fx_error *err)
{
    fx_label extension = fx_label_lower(fx_path_extension(path));
    fx_line known = {""};
    *format = NULL;
    if (!extension.text[0])
        return FX_OK;
    for (const fx_format *const *each = formats; *each && (*each)->write; each++) {
        const char *extensions = (*each)->extensions;
        if (fx_word_in(extension.text, extensions)) {
            *format = *each;
            return FX_OK;
        }
        fx_line_add(&known, ", ", "%.*s", (int)strcspn(extensions, " "), extensions);
    }
    fx_error_set(err, "'%s' has the unknown extension '%s'", path, fx_path_extension(path));
    fx_error_hint(err, "end the name in %s, or give %s", known.text, fx_option("format"));
    return FX_ERR_USAGE;
}

fx_status fx_format_for_output(const char *path, const char *name, const fx_format **format,
                               fx_error *err)
{
    for (const fx_format *const *each = formats; *each; each++)
        if ((*each)->check_output_name)
            FX_TRY((*each)->check_output_name(path, err));
    return name ? find_by_name(name, format, err) : find_by_extension(path, format, err);
}
