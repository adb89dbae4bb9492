/* Keras in the table of formats. A .keras archive is a zip of a .weights.h5 and its config.json.
 * HDF5 takes only whole files, so the weights go through one. */
#include "core/base/path.h"
#include "core/base/spool.h"
#include "core/formats/keras/config.h"
#include "core/formats/keras/hdf5.h"
#include "core/formats/zip/write.h"

/* By the name of the first member. */
static bool is_archive(fx_span head)
{
    static const char *const members[] = {"metadata.json", FX_KERAS_CONFIG, FX_KERAS_WEIGHTS,
                                          "assets/"};
    for (size_t i = 0; i < FX_COUNT(members); i++)
        if (fx_span_equal(fx_zip_first_name(head), fx_span_of(members[i])))
            return true;
    return false;
}

/* The model's input becomes a copy of the weights, and the zip its `owned` model. */
static fx_status open_archive(fx_model *model, const fx_read_options *options, fx_error *err)
{
    FX_TRY(fx_model_new(&model->owned, model->path, err));
    fx_model *zip = model->owned;
    zip->input = model->input;
    zip->size = model->size;
    model->input = (fx_input){0};
    FX_TRY(fx_zip_open(zip, err));

    fx_zip_member member = {.model = zip};
    FX_TRY(fx_zip_find(zip, FX_KERAS_WEIGHTS, &member.entry, err));
    if (!member.entry.name)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "unzip it; or in Keras, call model.save_weights(\"NEW.weights.h5\")",
            "it is a zip without the " FX_KERAS_WEIGHTS " of a .keras archive");
    fx_status st = fx_zip_spool(&member, &model->input, err);
    fx_zip_member_release(&member);
    FX_TRY(st);
    FX_TRY(fx_model_add_extra(model, (fx_extra){FX_KERAS_CONFIG, "the architecture", false}, err));

    model->size = model->input.size;
    st = fx_keras_read(model, options, err);
    model->size = zip->size;
    return st;
}

/* Keras names the shards of NAME.weights.json NAME_00000.weights.h5 and so on. */
static fx_status note_other_shards(fx_model *model, fx_error *err)
{
    const char *end = strrchr(model->path, '_');
    if (!end || !fx_streq(end + 1 + strspn(end + 1, "0123456789"), ".weights.h5"))
        return FX_OK;
    const char *index =
        fx_arena_printf(&model->arena, "%.*s.weights.json", (int)(end - model->path), model->path);
    if (!index || !fx_path_is_file(index))
        return index ? FX_OK : fx_out_of_memory(err);
    return fx_model_omit(model,
                         (fx_omission){index, "it lists other shards, which fx does not read",
                                       "in Keras, save the weights without max_shard_size"},
                         err);
}

static fx_status read_model(fx_model *model, const fx_read_options *options, fx_error *err)
{
    uint8_t start[2];
    FX_TRY(fx_input_read(&model->input, 0, start, sizeof start, err));
    FX_TRY(start[0] == 'P' ? open_archive(model, options, err)
                           : fx_keras_read(model, options, err));
    return note_other_shards(model, err);
}

/* Fills a copy of the template's weights, under a name that `spool` holds and will remove. */
static fx_status fill_weights(const fx_model *model, fx_input *spool, fx_input *filled,
                              const fx_write_options *options, fx_error *err)
{
    fx_outfile *out = NULL;
    FX_TRY(fx_spool_create(spool, err));
    fx_status st = fx_outfile_new(&out, spool->spool,
                                  (fx_outfile_options){.replace = true, .seeks = true}, err);
    if (st == FX_OK)
        st = fx_hdf5_fill(model, out, options, err);
    if (st == FX_OK)
        st = fx_outfile_commit(out, err);
    fx_outfile_free(out);
    return st == FX_OK ? fx_input_open(filled, spool->spool, err) : st;
}

static fx_status add_members(fx_zip_writer *zip, const fx_model *from, const fx_input *weights,
                             fx_error *err)
{
    for (size_t i = 0; i < fx_zip_count(from); i++) {
        fx_zip_entry entry;
        FX_TRY(fx_zip_entry_at(from, i, &entry, err));
        if (fx_streq(entry.name, FX_KERAS_WEIGHTS))
            entry =
                (fx_zip_entry){.name = FX_KERAS_WEIGHTS, .size = weights->size, .source = weights};
        FX_TRY(fx_zip_copy(zip, from, &entry, err));
    }
    FX_TRY(fx_input_check_unchanged(&from->input, err));
    return fx_zip_finish(zip, err);
}

static fx_status fill(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                      fx_error *err)
{
    if (!options->template->owned)
        return fx_hdf5_fill(model, out, options, err);
    fx_input spool = {0}, weights = {0};
    fx_zip_writer zip = {.out = out};
    fx_status st = fill_weights(model, &spool, &weights, options, err);
    if (st == FX_OK)
        st = add_members(&zip, options->template->owned, &weights, err);
    fx_zip_writer_release(&zip);
    fx_input_release(&weights);
    fx_input_release(&spool);
    return st;
}

/* Keras chooses its reader by the name. */
static const char *ending(const char *path)
{
    static const char *const endings[] = {".keras", ".weights.h5", ".h5", ".hdf5"};
    for (size_t i = 0; i < FX_COUNT(endings); i++)
        if (fx_ends_with(path, endings[i]))
            return fx_streq(endings[i], ".hdf5") ? ".h5" : endings[i];
    return NULL;
}

static fx_status check_copy_name(const fx_model *template, const char *path, fx_error *err)
{
    const char *asked = ending(path), *own = template->owned ? ".keras" : ending(template->path);
    if (!asked || !own || fx_streq(asked, own))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE, "name the output as the template is named",
                             "a copy of '%s' is a %s file, which Keras would not open as '%s'",
                             template->path, own, path);
}

static int probe(fx_span head)
{
    return fx_span_starts_with(head, "\x89HDF\r\n\x1a\n") || is_archive(head) ? 100 : 0;
}

static fx_status check_output_name(const char *path, fx_error *err)
{
    if (!fx_ends_with(path, ".keras") && !fx_ends_with(path, ".weights.h5"))
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_USAGE,
        FX_HINT("name a file of that kind, saved from the same model, with %s; or write model.h5",
                fx_option("into")),
        "'%s' would need the model's architecture: Keras files weights "
        "there by layer class, and a model file has only their names",
        path);
}

const fx_format fx_format_keras = {
    .name = "keras",
    .aliases = "h5 hdf5",
    .extensions = ".h5 .hdf5",
    .probe = probe,
    .read = read_model,
    .check_output_name = check_output_name,
    .write = fx_keras_write,
    .fill = fill,
    .check_copy_name = check_copy_name,
    .seeks = true,
    .python = "model.load_weights(%s)",
};
