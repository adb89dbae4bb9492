/* Writes a PyTorch checkpoint that loads with weights_only=True, and with mmap=True. */
#include "core/formats/pickle/write.h"
#include "core/base/limits.h"
#include "core/formats/torch/torch.h"
#include "core/model/ties.h"
#include "core/model/view.h"
#include "core/model/walk.h"

static void put_tuple(fx_buf *pickle, const uint64_t *items, size_t count)
{
    fx_pickle_opcode(pickle, PICKLE_MARK);
    for (size_t i = 0; i < count; i++)
        fx_pickle_int(pickle, (int64_t)items[i]);
    fx_pickle_opcode(pickle, PICKLE_TUPLE);
}

static void put_storage(fx_buf *pickle, const fx_tensor *tensor, size_t position)
{
    const char *typed = fx_torch_storages[tensor->dtype];
    fx_pickle_opcode(pickle, PICKLE_MARK);
    fx_pickle_text(pickle, "storage");
    fx_pickle_global(pickle, typed ? "torch" : "torch.storage", typed ? typed : "UntypedStorage");
    fx_pickle_text(pickle, fx_label_printf("%zu", position).text);
    fx_pickle_text(pickle, "cpu");
    fx_pickle_int(pickle, (int64_t)(typed ? tensor->count : fx_tensor_size(tensor)));
    fx_pickle_opcode(pickle, PICKLE_TUPLE);
    fx_pickle_opcode(pickle, PICKLE_BINPERSID);
}

static void put_tensor(fx_buf *pickle, const fx_tensor *tensor, size_t position)
{
    bool typed = fx_torch_storages[tensor->dtype];
    uint64_t strides[FX_MAX_RANK], stride = 1;
    for (size_t i = tensor->rank; i--; stride *= FX_MAX(tensor->shape[i], 1))
        strides[i] = stride;

    fx_pickle_global(pickle, "torch._utils", typed ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
    fx_pickle_opcode(pickle, PICKLE_MARK);
    put_storage(pickle, tensor, position);
    fx_pickle_int(pickle, 0); /* The offset in the storage. */
    put_tuple(pickle, tensor->shape, tensor->rank);
    put_tuple(pickle, strides, tensor->rank);
    fx_pickle_opcode(pickle, PICKLE_NEWFALSE); /* requires_grad */
    fx_pickle_ordered_dict(pickle);            /* Backward hooks. */
    if (!typed)
        fx_pickle_global(pickle, "torch", fx_dtype_name(tensor->dtype));
    fx_pickle_opcode(pickle, PICKLE_TUPLE);
    fx_pickle_opcode(pickle, PICKLE_REDUCE);
}

/* Fills `stored` with each tensor that needs a storage, and says which storage each of the model's
 * has. Weights that were tied in the input stay tied. */
static fx_status share_storages(const fx_model *model, fx_model *stored, size_t **storages,
                                fx_error *err)
{
    size_t *twins;
    FX_TRY(fx_ties_find(&twins, model, &stored->arena, err));
    *storages = FX_NEW(&stored->arena, size_t, model->count);
    if (!*storages)
        return fx_out_of_memory(err);
    stored->count = 0;
    for (size_t i = 0; i < model->count; i++) {
        size_t first = fx_first_twin(twins, i);
        (*storages)[i] = first == i ? stored->count : (*storages)[first];
        if (first == i)
            fx_view_append(stored, &model->tensors[i]);
    }
    return FX_OK;
}

/* The bare dict: beside a "model_state_dict", OpenFL's load_native demands an optimizer's state. */
static void put_state_dict(fx_buf *pickle, const fx_model *model, const size_t *storages)
{
    fx_pickle_opcode(pickle, PICKLE_PROTO);
    fx_buf_number(pickle, 2, 1);
    fx_pickle_ordered_dict(pickle);
    for (size_t i = 0; i < model->count; i++) {
        fx_pickle_text(pickle, model->tensors[i].name);
        put_tensor(pickle, &model->tensors[i], storages[i]);
        fx_pickle_opcode(pickle, PICKLE_SETITEM);
    }
    fx_torch_put_notes(pickle, model);
    fx_pickle_opcode(pickle, PICKLE_STOP);
}

static fx_status write_chunk(void *zip, const fx_chunk *chunk, fx_error *err)
{
    if (chunk->index == 0)
        FX_TRY(fx_zip_begin(zip, "archive/data/", fx_label_printf("%zu", chunk->position).text,
                            fx_tensor_size(chunk->tensor), err));
    FX_TRY(fx_zip_write(zip, chunk->values, err));
    return chunk->last ? fx_zip_end(zip, err) : FX_OK;
}

/* There is no .format_version on purpose: with it, PyTorch assumes its own writer's offsets. */
static fx_status write_members(fx_zip_writer *zip, const fx_model *model, const fx_buf *pickle,
                               const fx_context *ctx, fx_error *err)
{
    FX_TRY(fx_buf_check(pickle, err));
    FX_TRY(fx_zip_add(zip, "archive/data.pkl", fx_buf_span(pickle), err));
    FX_TRY(fx_zip_add(zip, "archive/byteorder", fx_span_of("little"), err));
    FX_TRY(fx_walk(model, &(fx_visitor){.finish = write_chunk, .user = zip}, ctx, err));
    FX_TRY(fx_zip_add(zip, "archive/version", fx_span_of("3\n"), err));
    return fx_torch_finish(zip, "archive", model, err);
}

static fx_status write_model(const fx_model *model, fx_outfile *out,
                             const fx_write_options *options, fx_error *err)
{
    fx_zip_writer zip = {.out = out};
    fx_buf pickle = {0};
    fx_model *stored = NULL;
    size_t *storages;
    fx_status st = fx_view_new(&stored, model, err);
    if (st == FX_OK)
        st = share_storages(model, stored, &storages, err);
    if (st == FX_OK) {
        put_state_dict(&pickle, model, storages);
        st = write_members(&zip, stored, &pickle, options->ctx, err);
    }
    fx_model_free(stored);
    fx_buf_release(&pickle);
    fx_zip_writer_release(&zip);
    return st;
}

/* OpenFL stores batch norm's counter as a float32, like everything else. */
static fx_dtype stored_dtype(const fx_tensor *tensor, const fx_write_options *options)
{
    (void)options;
    return tensor->role == FX_ROLE_COUNTER && fx_dtype_is_float(tensor->dtype) ? FX_I64
                                                                               : tensor->dtype;
}

const fx_format fx_format_pytorch = {
    .name = "pytorch",
    .aliases = "torch pt pth",
    .extensions = ".pt .pth .bin .ckpt",
    .probe = fx_torch_probe,
    .read = fx_torch_read,
    .stored_dtype = stored_dtype,
    .write = write_model,
    .fill = fx_torch_fill,
    .seeks = true,
    .python = "model.load_state_dict(torch.load(%s, weights_only=True))",
};
