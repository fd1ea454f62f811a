import numpy as np
import pytest
from made import read, save_npz, stripes

from avidity.data.arrays import ArrayImages
from avidity.data.images import LabelledImages
from avidity.data.individuals import individuals_column
from avidity.data.sources import open_source
from avidity.errors import AvidityError
from avidity.settings import DataSettings

X, Y = stripes(12, size=(6, 6))
PAIRS, FOURS = [f"P{row // 2}" for row in range(12)], [row // 4 for row in range(12)]


def found(columns):
    return individuals_column(LabelledImages(ArrayImages(X, "X"), Y.tolist(), columns=columns))


@pytest.mark.parametrize(
    "heading",
    ["patient", "PatientID", "Patient No.", "subject", "speakers", "Metadata_Plate", "video_name", "lesion_id", "case"],
)
def test_a_column_of_individuals_is_known_by_its_heading(heading):
    assert found({"site": FOURS, heading: PAIRS}) == heading


@pytest.mark.parametrize(
    "columns",
    [
        *(
            {heading: FOURS}
            for heading in ("patient_age", "PatientSex", "plate_type", "video_length", "template", "id")
        ),
        {"patient": list(range(12))},
        {"patient": ["P1", "P2", *["", "NA"] * 5]},
        {"speaker": Y.tolist()},
        {"subject": ["train"] * 12},
        {"video": ["True", "False"] * 6},
        {"case": ["upper", "lower"] * 6},
    ],
)
def test_attributes_labels_and_values_that_never_recur_are_no_individuals(columns):
    assert found(columns) is None


@pytest.mark.parametrize(
    ("columns", "coarsest"),
    [
        ({"lesion_id": PAIRS, "patient_id": FOURS}, "patient_id"),
        ({"slide": [1, 2] * 6, "patient": PAIRS}, "patient"),
        ({"slide": PAIRS, "patient": ["", "", *FOURS[2:]]}, "patient"),
        ({"plate": [1] * 12, "slide": PAIRS}, "slide"),
        ({"speaker_id": (Y + 100).tolist(), "video": PAIRS}, "video"),
    ],
)
def test_the_coarsest_individual_that_can_be_held_out_wins(columns, coarsest):
    assert found(columns) == coarsest


def test_every_part_of_an_npz_has_its_individuals_without_being_asked(tmp_path):
    arrays = {"x_train": X, "y_train": Y, "Patient_ID_train": PAIRS, "x_val": X, "y_val": Y, "val_patient_id": FOURS}
    source = open_source(str(save_npz(tmp_path / "data.npz", **arrays)), DataSettings())
    assert (source["train"]().columns, source["val"]().columns) == ({"patient_id": PAIRS}, {"patient_id": FOURS})


@pytest.mark.parametrize("array", [np.array(PAIRS, object), np.arange(5), np.zeros((12, 2)), np.zeros(12, "i4,i4")])
def test_an_unusable_array_stops_a_fit_only_if_it_was_asked_for(tmp_path, array):
    path = save_npz(tmp_path / "data.npz", x_train=X, y_train=Y, patient_train=array, masks_train=array)
    assert "patient_train cannot group the images" in read(path).record.notes[0]
    with pytest.raises(AvidityError, match="patient_train cannot group the images"):
        read(path, data={"group": "patient"})
