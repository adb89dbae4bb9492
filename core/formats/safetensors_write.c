/* Writes safetensors. The header keeps the model's order; the data lies widest dtype first, which
 * aligns every tensor for readers that map the file. */
#include <inttypes.h>

#include "core/base/json.h"
#include "core/base/limits.h"
#include "core/formats/safetensors.h"
#include "core/model/metadata.h"
#include "core/model/view.h"

enum { WIDEST = 8 };

/* Fills `by_width` with the model's tensors in the order of the data. */
static void lay_out(const fx_model *model, fx_model *by_width, uint64_t *offsets)
{
    uint64_t end = 0;
    by_width->count = 0;
    for (size_t width = WIDEST; width; width /= 2) {
        for (size_t i = 0; i < model->count; i++) {
            if (fx_dtype_size(model->tensors[i].dtype) != width)
                continue;
            fx_view_append(by_width, &model->tensors[i]);
            offsets[i] = end;
            end += fx_tensor_size(&model->tensors[i]);
        }
    }
}

static fx_status append_entry(fx_buf *header, const fx_tensor *tensor, uint64_t offset,
                              fx_error *err)
{
    const char *dtype = fx_safetensors_dtypes[tensor->dtype];
    if (!dtype)
        return fx_lacks_dtype(tensor, "safetensors", err);
    if (fx_streq(tensor->name, FX_SAFETENSORS_METADATA))
        return fx_fail_with_hint(err, FX_ERR_DATA, "write another format",
                                 "safetensors reserves the name '%s'", tensor->name);
    fx_json_string(header, tensor->name);
    fx_buf_printf(header, ":{\"dtype\":\"%s\",\"shape\":[", dtype);
    for (size_t i = 0; i < tensor->rank; i++)
        fx_buf_printf(header, "%s%" PRIu64, i ? "," : "", tensor->shape[i]);
    fx_buf_printf(header, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", offset,
                  offset + fx_tensor_size(tensor));
    return FX_OK;
}

static fx_status append_metadata(fx_buf *header, const fx_model *model, fx_error *err)
{
    json_t *all = json_object();
    bool failed = json_object_set_new(all, FX_METADATA_FORMAT, json_string(FX_DEFAULT_FRAMEWORK)) ||
                  (model->metadata && json_object_update(all, model->metadata));
    /* A proto has round 0 if it was given none, which is no reason to replace "round": "final". */
    if (model->has_round && (model->round || !fx_metadata_get(model, FX_METADATA_ROUND)))
        failed |= json_object_set_new(all, FX_METADATA_ROUND,
                                      json_string(fx_label_printf("%d", model->round).text)) != 0;
    fx_metadata_append(header, all);
    json_decref(all);
    return failed ? fx_out_of_memory(err) : FX_OK;
}

static fx_status write_header(const fx_model *model, fx_model *by_width, fx_buf *header,
                              fx_outfile *out, fx_error *err)
{
    uint64_t *offsets = FX_NEW(&by_width->arena, uint64_t, model->count);
    if (!offsets)
        return fx_out_of_memory(err);
    lay_out(model, by_width, offsets);

    fx_buf_puts(header, "{\"" FX_SAFETENSORS_METADATA "\":");
    FX_TRY(append_metadata(header, model, err));
    for (size_t i = 0; i < model->count; i++) {
        fx_buf_puts(header, ",");
        FX_TRY(append_entry(header, &model->tensors[i], offsets[i], err));
    }
    fx_buf_puts(header, "}");
    fx_buf_fill(header, ' ', -header->size % WIDEST);

    uint64_t size = header->size;
    if (size > FX_MAX_HEADER)
        return fx_fail_with_hint(err, FX_ERR_DATA, "write another format",
                                 "its header would pass safetensors' limit of %d bytes",
                                 FX_MAX_HEADER);
    FX_TRY(fx_outfile_write(out, &size, sizeof size, err));
    return fx_outfile_drain(out, header, err);
}

fx_status fx_safetensors_write(const fx_model *model, fx_outfile *out,
                               const fx_write_options *options, fx_error *err)
{
    fx_model *by_width = NULL;
    fx_buf header = {0};
    fx_status st = fx_view_new(&by_width, model, err);
    if (st == FX_OK)
        st = write_header(model, by_width, &header, out, err);
    fx_buf_release(&header);
    if (st == FX_OK)
        st = fx_write_values(by_width, out, options->ctx, err);
    fx_model_free(by_width);
    return st;
}
