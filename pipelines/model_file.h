/* Opens and saves models of any format. It is here, above core/, because protos need pipelines. */
#ifndef FX_PIPELINES_MODEL_FILE_H
#define FX_PIPELINES_MODEL_FILE_H

#include "core/formats/format.h"

extern const fx_format fx_format_pbuf;

/* The format is recognised by content, and a folder stands for the model in it. FILE@N is round N
 * of a tensor.db. Free the model even after a failure. */
fx_status fx_model_open(fx_model **model, const char *path, const fx_read_options *options,
                        fx_error *err);
/* The same for a pipe, or "-" for standard input. */
fx_status fx_model_open_stream(fx_model **model, const char *path, const fx_read_options *options,
                               fx_error *err);
/* The same for a model whose input is set already. */
fx_status fx_model_read_index(fx_model *model, const fx_read_options *options, fx_error *err);
/* For a model whose tensors go to a caller, who may take them by position. */
fx_status fx_require_order(const fx_model *model, fx_error *err);
/* Refuses a plain model if the options take only encrypted ones. Every reader does this. */
fx_status fx_check_secrecy(const fx_read_options *options, bool is_encrypted, fx_error *err);
/* Refuses a masked upload unless the options take one. Every reader does this too. */
fx_status fx_check_is_model(const fx_read_options *options, const fx_model *model, fx_error *err);

/* The formats that can be written, with protos last, and then NULL. */
const char *fx_format_name(size_t index);

/* By `name` if that is not NULL, and else by the extension. Without either, `format` is NULL. */
fx_status fx_format_for_output(const char *path, const char *name, const fx_format **format,
                               fx_error *err);

/* True if a copy of this template is a folder. */
bool fx_template_is_folder(const fx_model *template);
bool fx_format_has_shards(const fx_format *format);
/* True if `max_shard_size` makes shards of the model. */
bool fx_needs_shards(const fx_model *model, uint64_t max_shard_size);
/* Writes every file or none, and warns of any value that the format made it change. */
fx_status fx_model_save(const fx_model *model, const char *path, const fx_format *format,
                        const fx_write_options *options, uint64_t *size, fx_error *err);

#endif
