/* The storage classes and the round, which the reader and both writers must agree on. */
#include "core/formats/torch/torch.h"

const char *const fx_torch_storages[FX_DTYPE_COUNT] = {
    [FX_BOOL] = "BoolStorage",        [FX_U8] = "ByteStorage",
    [FX_I8] = "CharStorage",          [FX_I16] = "ShortStorage",
    [FX_I32] = "IntStorage",          [FX_I64] = "LongStorage",
    [FX_F16] = "HalfStorage",         [FX_BF16] = "BFloat16Storage",
    [FX_F32] = "FloatStorage",        [FX_F64] = "DoubleStorage",
    [FX_C64] = "ComplexFloatStorage", [FX_C128] = "ComplexDoubleStorage",
};

bool fx_torch_dtype(const char *global, fx_dtype *dtype)
{
    const char *name = strrchr(global, '.');
    for (int i = 0; name && fx_starts_with(global, "torch.") && i < FX_DTYPE_COUNT; i++) {
        *dtype = (fx_dtype)i;
        if (fx_streq(name + 1, fx_dtype_name(*dtype)) ||
            (fx_torch_storages[i] && fx_streq(name + 1, fx_torch_storages[i])))
            return true;
    }
    return false;
}

fx_status fx_torch_finish(fx_zip_writer *zip, const char *folder, const fx_model *model,
                          fx_error *err)
{
    if (model->has_round) {
        fx_label round = fx_label_printf("%d", model->round);
        FX_TRY(fx_zip_begin(zip, folder, "/" FX_TORCH_ROUND, strlen(round.text), err));
        FX_TRY(fx_zip_write(zip, fx_span_of(round.text), err));
        FX_TRY(fx_zip_end(zip, err));
    }
    return fx_zip_finish(zip, err);
}
