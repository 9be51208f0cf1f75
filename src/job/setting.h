// A field within one of a message's blocks, named as "convolution_conf.num_filters".
#pragma once

#include <glog/logging.h>
#include <google/protobuf/message.h>

#include <string>

namespace lionet {

struct Setting {
  const google::protobuf::FieldDescriptor* block;
  const google::protobuf::FieldDescriptor* field = nullptr;

  Setting(const google::protobuf::Message& owner, const std::string& name)
      : block(owner.GetDescriptor()->FindFieldByName(name.substr(0, name.find('.')))) {
    if (block) field = block->message_type()->FindFieldByName(name.substr(name.find('.') + 1));
    CHECK(field != nullptr) << "there is no setting " << name;
  }

  bool IsGiven(const google::protobuf::Message& owner) const {
    const auto& settings = owner.GetReflection()->GetMessage(owner, block);
    return field->is_repeated() ? settings.GetReflection()->FieldSize(settings, field) > 0
                                : settings.GetReflection()->HasField(settings, field);
  }
};

}  // namespace lionet
