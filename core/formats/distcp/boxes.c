/* Puts a tensor together from its boxes. It is held whole, beside one box at a time. */
#include <inttypes.h>

#include "core/formats/distcp/parts.h"
#include "core/formats/torch/torch.h"

static bool overlap(const fx_distcp_box *a, const fx_distcp_box *b, size_t rank)
{
    for (size_t i = 0; i < rank; i++)
        if (a->corner[i] >= b->corner[i] + b->shape[i] ||
            b->corner[i] >= a->corner[i] + a->shape[i])
            return false;
    return true;
}

/* Boxes that lie inside, apart from each other, and add up to the whole, cover it exactly. */
fx_status fx_distcp_check_tiling(const fx_tensor *tensor, fx_error *err)
{
    const fx_distcp_tiling *tiling = tensor->detail;
    uint64_t covered = 0;
    for (const fx_distcp_box *box = tiling->boxes; box < tiling->boxes + tiling->count; box++) {
        uint64_t values = 1;
        for (size_t i = 0; i < tensor->rank; values *= box->shape[i++])
            if (box->corner[i] + box->shape[i] > tensor->shape[i])
                return fx_reject(err, "a chunk reaches past its shape %s",
                                 fx_tensor_shape_label(tensor).text);
        for (const fx_distcp_box *other = tiling->boxes; other < box; other++)
            if (overlap(box, other, tensor->rank))
                return fx_reject(err, "two of its chunks overlap");
        if (values * fx_dtype_size(tensor->dtype) > box->place.size)
            return fx_reject(err, "a chunk has more values than its %" PRIu64 " bytes can hold",
                             box->place.size);
        covered += values;
    }
    if (covered == tensor->count)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA, "save the checkpoint again, from all ranks",
                             "its chunks hold only %" PRIu64 " of its %" PRIu64 " values", covered,
                             tensor->count);
}

/* Copies values of a box, starting with its value number `first`, a row at a time. */
static void scatter(fx_reader *whole, const fx_distcp_box *box, uint64_t first,
                    const uint8_t *values, size_t count)
{
    const fx_tensor *tensor = whole->tensor;
    size_t width = fx_dtype_size(tensor->dtype);
    uint64_t row = tensor->rank ? box->shape[tensor->rank - 1] : 1;
    for (size_t done = 0, run; done < count; done += run) {
        uint64_t rest = first + done, at = 0, stride = 1;
        run = FX_MIN(row - rest % row, count - done);
        for (size_t i = tensor->rank; i--; rest /= box->shape[i], stride *= tensor->shape[i])
            at += (box->corner[i] + rest % box->shape[i]) * stride;
        memcpy((uint8_t *)whole->memory + at * width, values + done * width, run * width);
    }
}

static fx_status copy_values(fx_reader *whole, const fx_distcp_box *box, const fx_model *saved,
                             fx_error *err)
{
    const fx_tensor *part = saved->tensors;
    fx_tensor listed = {.rank = whole->tensor->rank, .shape = box->shape};
    if (saved->count != 1 || part->dtype != whole->tensor->dtype ||
        !fx_tensor_same_shape(part, &listed))
        return fx_reject(err, "it is not the tensor that " FX_DISTCP_INDEX " describes");

    fx_reader *reader = NULL;
    fx_scratch scratch = {0};
    void *values = fx_scratch_push(&scratch, fx_chunk_size(part, 0));
    fx_status st = values ? fx_reader_new(&reader, saved, part, err) : fx_out_of_memory(err);
    for (uint64_t i = 0; st == FX_OK && i < fx_tensor_chunks(part); i++) {
        st = reader->read(reader, i, values, &scratch, err); /* The caller names the place. */
        if (st == FX_OK)
            scatter(whole, box, i * FX_CHUNK_VALUES, values, fx_chunk_values(part, i));
    }
    fx_reader_free(reader);
    fx_scratch_release(&scratch);
    return st;
}

static fx_status read_box(fx_reader *whole, const fx_distcp_box *box, fx_error *err)
{
    fx_buf bytes = {0};
    fx_model *saved = NULL;
    fx_status st =
        fx_input_append(&box->file->input, box->place.offset, box->place.size, &bytes, err);
    if (st == FX_OK)
        st = fx_input_check_unchanged(&box->file->input, err);
    if (st == FX_OK)
        st = fx_model_new(&saved, box->file->path, err);
    if (st == FX_OK) {
        saved->input = fx_input_over(fx_buf_span(&bytes));
        saved->size = bytes.size;
        st = fx_torch_read(saved, &(fx_read_options){.ctx = &(fx_context){0}}, err);
    }
    if (st == FX_OK)
        st = copy_values(whole, box, saved, err);
    fx_model_free(saved);
    fx_buf_release(&bytes);
    return fx_wrap(err, st, "its chunk at byte %" PRIu64 " of '%s'", box->place.offset,
                   box->file->path);
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    const fx_distcp_tiling *tiling = reader->tensor->detail;
    if (!fx_reader_hold_whole(reader, FX_MAX(fx_tensor_size(reader->tensor), (uint64_t)1)))
        return fx_out_of_memory(err);
    for (size_t i = 0; i < tiling->count; i++)
        FX_TRY(read_box(reader, &tiling->boxes[i], err));
    return FX_OK;
}

static void close_files(void *state)
{
    for (fx_distcp_file *file = state; file; file = file->next)
        fx_input_release(&file->input);
}

const fx_model_class fx_distcp_model = {.open = open_reader, .release = close_files};
