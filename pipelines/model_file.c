/* The table of formats. */
#include "pipelines/model_file.h"

#include "core/base/path.h"
#include "core/base/spool.h"
#include "core/model/view.h"

/* Those that cannot be written come last. */
static const fx_format *const formats[] = {
    &fx_format_pbuf,  &fx_format_pytorch, &fx_format_safetensors, &fx_format_npz,
    &fx_format_keras, &fx_format_xgboost, &fx_format_shards,      NULL,
};

static fx_status read_index(fx_model *model, const fx_read_options *options, fx_error *err)
{
    uint8_t bytes[FX_PROBE_SIZE];
    fx_span head = {bytes, FX_MIN(model->size, sizeof bytes)};
    FX_TRY(fx_input_read(&model->input, 0, bytes, head.size, err));
    if (head.size == 0)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "its writer may have been stopped; look for another copy",
                                 "the file is empty");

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
    FX_TRY(best->read(model, options, err));
    return fx_model_index_names(model, err);
}

fx_status fx_model_read_index(fx_model *model, const fx_read_options *options, fx_error *err)
{
    model->size = model->input.size;
    fx_status st = fx_blame_damage(err, read_index(model, options, err));
    if (st == FX_OK && model->omission_count && !options->partial)
        st = fx_omission_refuse(model->omissions, err);
    return fx_wrap(err, st, "cannot read '%s'", model->path);
}

fx_status fx_model_open(fx_model **model, const char *path, const fx_read_options *options,
                        fx_error *err)
{
    FX_TRY(fx_model_new(model, path, err));
    FX_TRY(fx_input_open(&(*model)->input, path, err));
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
    fx_label lower = fx_label_lower(name), known = {""};
    fx_suggestion nearest = {.word = name};
    for (const fx_format *const *each = formats; *each && (*each)->write; each++) {
        *format = *each;
        if (fx_streq(lower.text, (*each)->name) || fx_word_in(lower.text, (*each)->aliases))
            return FX_OK;
        fx_suggest(&nearest, (*each)->name);
        known = fx_label_printf("%s%s%s", known.text, known.text[0] ? ", " : "", (*each)->name);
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
    fx_label extension = fx_label_lower(fx_path_extension(path)), known = {""};
    *format = NULL;
    if (!extension.text[0])
        return FX_OK;
    for (const fx_format *const *each = formats; *each && (*each)->write; each++) {
        const char *extensions = (*each)->extensions;
        if (fx_word_in(extension.text, extensions)) {
            *format = *each;
            return FX_OK;
        }
        known = fx_label_printf("%s%.*s, ", known.text, (int)strcspn(extensions, " "), extensions);
    }
    fx_error_set(err, "'%s' has the unknown extension '%s'", path, fx_path_extension(path));
    fx_error_hint(err, "end the name in %sor give " FX_OPTION("format"), known.text);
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

fx_status fx_model_write(const fx_model *model, fx_outfile *out, const fx_format *format,
                         const fx_write_options *options, fx_error *err)
{
    fx_model *stored = NULL;
    fx_status st = fx_view_new(&stored, model, err);
    if (st != FX_OK)
        goto done;
    fx_view_refuse_overflow(stored);
    for (size_t i = 0; format->stored_dtype && i < stored->count; i++)
        stored->tensors[i].dtype = format->stored_dtype(&model->tensors[i], options);

    st = format->write(stored, out, options, err);
    if (st == FX_OK)
        fx_view_report_casts(stored, options->ctx);
done:
    fx_model_free(stored);
    return st;
}

fx_status fx_model_save(const fx_model *model, const char *path, const fx_format *format,
                        const fx_write_options *options, uint64_t *size, fx_error *err)
{
    fx_outfile *out = NULL, *companion = options->companion;
    fx_status st = fx_outfile_new(
        &out, path, (fx_outfile_options){.replace = options->replace, .seeks = format->seeks}, err);
    if (st == FX_OK)
        st = fx_model_write(model, out, format, options, err);
    if (st == FX_OK && options->before_commit)
        st = options->before_commit(options->user, err);
    if (st == FX_OK)
        st = companion ? fx_outfile_commit_all((fx_outfile *[]){out, companion}, 2, err)
                       : fx_outfile_commit(out, err);
    if (st == FX_OK)
        *size = fx_outfile_size(out);
    fx_outfile_free(out);
    return fx_wrap(err, st, "cannot save '%s'", path);
}
