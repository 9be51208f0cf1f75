// A test's CSV of numbers is matched to the columns of the training file.
#include "data/input_test.h"

namespace lionet {
namespace {

class InputChecksTest : public InputTest {
 protected:
  InputChecksTest() { folder_.Write("d.csv", "Boxes\nkind,box width,height\n0,1,2\n1,3,5\n"); }

  Rows Tested(const std::string& text, const std::string& both = "") {
    folder_.Write("t.csv", text);
    return Read(Infer("path: 'd.csv' " + both, TestInput("path: 't.csv' " + both)), kTest);
  }
};

TEST_F(InputChecksTest, ACsvOfNumbersIsReadByTheTrainingFilesHeader) {
  for (const char* settings : {"", "shape: 2"}) {
    for (const char* text : {"kind,box width,height\n1,7,8\n", "kind,height,box width\n1,8,7\n",
                             "Box height, again\nHeight,Box_Width,sort\n8,7,1\n",
                             "id,height,label,box width\nA4,8,1,7\n", "y,a,b\n1,7,8\n",
                             "kind,box width,tall\n1,7,8\n", "1,7,8\n"}) {
      EXPECT_EQ(Tested(text, settings), Rows({{1, 7, 8}})) << text;
    }
  }
  EXPECT_EQ(Tested("height,box width,kind,id\n8,7,1,5\n", "has_label: false"), Rows({{1, 7, 8}}));
}

TEST_F(InputChecksTest, AHeaderThatCannotBeMatchedIsNamed) {
  EXPECT_BAD_INPUT(Tested("kind,depth,box width\n1,8,7\n"), "t.csv:1", "no column 'height'");
  EXPECT_BAD_INPUT(Tested("id,kind,box width,height\n0,1,7,8\n"), "t.csv:1", "id, kind", "label");
  EXPECT_BAD_INPUT(Tested("box width,height\n7,8\n"), "t.csv:1", "none is left for the label");
  EXPECT_BAD_INPUT(Tested("kind,height,box width,height\n1,7,8,9\n"), "columns 2 and 4");
  EXPECT_BAD_INPUT(Tested("label,id,box width,height\n1,7,8\n"), "t.csv:2", "header has 4");
}

}  // namespace
}  // namespace lionet
