/* What the reader and the writer of PyTorch checkpoints share. */
#ifndef FX_CORE_FORMATS_TORCH_TORCH_H
#define FX_CORE_FORMATS_TORCH_TORCH_H

#include "core/formats/format.h"
#include "core/formats/zip/write.h"

/* A member of fx's own, which PyTorch passes over: the round number, in decimal. */
#define FX_TORCH_ROUND "fx_round"

/* The storage class of each dtype. The newer ones have none, and use an untyped storage. */
extern const char *const fx_torch_storages[FX_DTYPE_COUNT];
/* From the class of a storage, or the name of a dtype. */
bool fx_torch_dtype(const char *global, fx_dtype *dtype);

int fx_torch_probe(fx_span head);
fx_status fx_torch_read(fx_model *model, const fx_read_options *options, fx_error *err);
fx_status fx_torch_fill(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                        fx_error *err);
/* Under which a checkpoint usually has its model. */
#define FX_USUAL_MODEL_KEYS "model_state_dict state_dict model"

/* Adds to the state dict on top of the pickle the notes of the checkpoint that `model` shows. */
void fx_torch_put_notes(fx_buf *pickle, const fx_model *model);
/* False for a file from before PyTorch 1.6, which has no members and so no place for a round. */
bool fx_torch_is_zip(const fx_model *checkpoint);
/* Ends a checkpoint whose members are in `folder`, after adding the model's round if it has one. */
fx_status fx_torch_finish(fx_zip_writer *zip, const char *folder, const fx_model *model,
                          fx_error *err);

#endif
