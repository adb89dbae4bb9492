/* A file's metadata, in a field of the ModelProto that other readers pass over. The recipe says
 * that there is one, so that its loss shows. fx-pbuf(5) is the specification. */
#ifndef FX_PIPELINES_PBUF_APPENDIX_H
#define FX_PIPELINES_PBUF_APPENDIX_H

#include "core/formats/proto.h"
#include "pipelines/chain.h"

/* Fills `appendix` from the model's metadata. `seal` is that of the file's last tensor. */
fx_status fx_appendix_make(fx_buf *appendix, const fx_model *model, const fx_chain *chain,
                           uint64_t seal, fx_error *err);

/* For a model fresh from fx_unpack. Checks the appendix, and opens it unless that takes a key. */
fx_status fx_appendix_read(fx_model *model, fx_extent field, fx_error *err);
/* Fills in the metadata of an encrypted proto, and so of its views. Harmless for other models. */
fx_status fx_appendix_open(const fx_model *model, fx_error *err);
/* The same, and a failure names the file. */
fx_status fx_appendix_unlock(const fx_model *model, fx_error *err);
/* True if the model has metadata that still waits for a key. */
bool fx_appendix_is_locked(const fx_model *model);

#endif
