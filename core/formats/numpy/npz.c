/* NumPy's .npz, a zip with one NAME.npy for each tensor; and one .npy by itself. */
#include "core/formats/format.h"
#include "core/formats/numpy/header.h"
#include "core/formats/numpy/pickled.h"
#include "core/formats/zip/read.h"
#include "core/formats/zip/write.h"
#include "core/model/walk.h"

#define SUFFIX ".npy"

/* By the name of the first member. An empty archive starts with its end record. */
static int probe(fx_span head)
{
    fx_span name = fx_zip_first_name(head);
    size_t stem = name.size - FX_MIN(name.size, strlen(SUFFIX));
    bool is_npy = fx_span_equal((fx_span){name.data + stem, name.size - stem}, fx_span_of(SUFFIX));
    bool may_be_cut = name.size > FX_PROBE_SIZE / 2; /* Only a tensor's name is that long. */
    return is_npy || may_be_cut || fx_span_starts_with(head, "PK\5\6") ? 60 : 0;
}

static fx_status read_header(const fx_model *model, const fx_zip_entry *entry,
                             fx_npy_header *header, fx_error *err)
{
    uint8_t bytes[FX_NPY_MAX_HEADER];
    fx_span start = {bytes, FX_MIN(entry->size, sizeof bytes)};
    fx_zip_member member = {.model = model, .entry = *entry};
    fx_status st = fx_zip_read(&member, 0, bytes, start.size, err);
    fx_zip_member_release(&member);
    return st == FX_OK ? fx_npy_parse(header, start, err) : st;
}

static fx_status add_member(fx_model *model, const fx_zip_entry *entry, bool *has_pickle,
                            fx_error *err)
{
    fx_npy_header header = {0};
    fx_status st = read_header(model, entry, &header, err);
    if (st != FX_OK && !header.unsupported)
        return st;
    size_t name_length =
        strlen(entry->name) - (fx_ends_with(entry->name, SUFFIX) ? strlen(SUFFIX) : 0);
    const char *name = fx_arena_copy(&model->arena, entry->name, name_length);
    if (!name)
        return fx_out_of_memory(err);
    *has_pickle |= header.is_pickle;
    return header.unsupported
               ? fx_model_omit(model, (fx_omission){name, err->message, err->hint}, err)
               : fx_npy_add(model, name, &header, entry, header.size, entry->size - header.size,
                            err);
}

static fx_status read_model(fx_model *model, const fx_read_options *options, fx_error *err)
{
    (void)options;
    bool has_pickle = false;
    FX_TRY(fx_zip_open(model, err));
    for (size_t i = 0; i < fx_zip_count(model); i++) {
        fx_zip_entry entry;
        FX_TRY(fx_zip_entry_at(model, i, &entry, err));
        fx_status st = add_member(model, &entry, &has_pickle, err);
        FX_TRY(fx_wrap(err, st, "array '%.200s'", entry.name));
    }
    FX_TRY(fx_zip_check_names(model, err));
    return has_pickle ? fx_read_flower_round(model, err) : FX_OK;
}

static fx_status begin_array(fx_zip_writer *zip, const fx_tensor *tensor, fx_error *err)
{
    fx_buf header = {0};
    fx_npy_append_header(&header, tensor);
    fx_status st = fx_buf_check(&header, err);
    if (st == FX_OK)
        st = fx_zip_begin(zip, tensor->name, SUFFIX, header.size + fx_tensor_size(tensor), err);
    if (st == FX_OK)
        st = fx_zip_write(zip, fx_buf_span(&header), err);
    fx_buf_release(&header);
    return st;
}

static fx_status write_chunk(void *zip, const fx_chunk *chunk, fx_error *err)
{
    if (chunk->index == 0)
        FX_TRY(begin_array(zip, chunk->tensor, err));
    FX_TRY(fx_zip_write(zip, chunk->values, err));
    return chunk->last ? fx_zip_end(zip, err) : FX_OK;
}

static fx_status write_model(const fx_model *model, fx_outfile *out,
                             const fx_write_options *options, fx_error *err)
{
    for (const fx_tensor *tensor = model->tensors; tensor < model->tensors + model->count; tensor++)
        if (!fx_numpy_has(tensor->dtype))
            return fx_lacks_dtype(tensor, "NumPy", err);
    fx_zip_writer zip = {.out = out};
    fx_status st =
        fx_walk(model, &(fx_visitor){.finish = write_chunk, .user = &zip}, options->ctx, err);
    if (st == FX_OK)
        st = fx_zip_finish(&zip, err);
    fx_zip_writer_release(&zip);
    return st;
}

const fx_format fx_format_npz = {
    .name = "npz",
    .aliases = "numpy",
    .extensions = ".npz",
    .probe = probe,
    .read = read_model,
    .write = write_model,
    .seeks = true,
    .python = "arrays = dict(numpy.load(%s))",
};

static int probe_lone(fx_span head)
{
    return fx_span_starts_with(head, "\x93NUMPY") ? 90 : 0;
}

static fx_status read_lone(fx_model *model, const fx_read_options *options, fx_error *err)
{
    (void)options;
    fx_zip_entry entry = fx_zip_loose(model, "the array", &model->input, 0, model->size);
    fx_npy_header header = {0};
    fx_status st = read_header(model, &entry, &header, err);
    if (header.is_pickle) {
        fx_error refusal = *err;
        FX_TRY(fx_read_pickled_arrays(model, &entry, err));
        *err = refusal;
        return model->count ? FX_OK : st;
    }
    FX_TRY(st);
    return fx_npy_add(model, "arr_0", &header, &entry, header.size, entry.size - header.size, err);
}

static fx_status write_lone(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                            fx_error *err)
{
    if (model->count != 1)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, FX_HINT("choose one with %s, or write .npz", fx_option("include")),
            "an .npy file holds one array, and the model has %zu", model->count);
    if (!fx_numpy_has(model->tensors->dtype))
        return fx_lacks_dtype(model->tensors, "NumPy", err);
    fx_buf header = {0};
    fx_npy_append_header(&header, model->tensors);
    fx_status st = fx_buf_check(&header, err);
    if (st == FX_OK)
        st = fx_outfile_write(out, header.data, header.size, err);
    fx_buf_release(&header);
    return st == FX_OK ? fx_write_values(model, out, options->ctx, err) : st;
}

const fx_format fx_format_npy = {
    .name = "npy",
    .aliases = "",
    .extensions = ".npy",
    .probe = probe_lone,
    .read = read_lone,
    .write = write_lone,
    .python = "array = numpy.load(%s)",
};
