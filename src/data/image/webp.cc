// WebP, through libwebp's decoder of animations, to which a still picture is one frame.
#include <webp/demux.h>

#include <memory>

#include "base/fail.h"
#include "data/image/decoders.h"

namespace lionet {

DecodedImage DecodeWebp(const EncodedImage& file) {
  const WebPData data = {file.bytes.data(), file.bytes.size()};
  DecodedImage decoded;
  Image& image = decoded.image;
  if (WebPGetInfo(data.bytes, data.size, &image.width, &image.height) == 0) {
    throw BadInput("its header is truncated or damaged");
  }
  file.CheckSize(image.width, image.height);
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo canvas;
  uint8_t* rgba = nullptr;
  int milliseconds = 0;
  if (decoder == nullptr || WebPAnimDecoderGetInfo(decoder.get(), &canvas) == 0 ||
      WebPAnimDecoderGetNext(decoder.get(), &rgba, &milliseconds) == 0) {
    throw BadInput("the file is truncated or damaged");
  }
  image = {static_cast<int>(canvas.canvas_width), static_cast<int>(canvas.canvas_height), 4,
           std::vector(rgba, rgba + size_t{4} * canvas.canvas_width * canvas.canvas_height)};
  WebPChunkIterator exif;
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif) != 0) {
    decoded.orientation = ExifOrientation({exif.chunk.bytes, exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return decoded;
}

}  // namespace lionet
